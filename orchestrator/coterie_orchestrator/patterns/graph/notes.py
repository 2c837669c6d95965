"""The notes that a graph run records."""

from pydantic import BaseModel


class GraphNoteNode(BaseModel):
    id: str
    agent: str
    needs: list[str]


class GraphNote(BaseModel):
    """The `graph` note: every node with its dependencies."""

    nodes: list[GraphNoteNode]


class SkippedNote(BaseModel):
    """The `skipped` note: why a node's turn did not start."""

    because: str
