"""The models of a graph, from a team file or a run request, and their validation."""

import graphlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PositiveInt

from coterie._internal import limits
from coterie._internal.config.parsing import parse_json
from coterie._internal.config.validation import StrictModel, validate_model
from coterie._internal.names import normalize_name
from coterie.errors import InvalidInput
from coterie.team.agents import Agent, describe_unknown_agent
from coterie.team.fields import NameReference, expand_name_shorthand
from coterie.team.references import ESCAPE_HINT, TASK_SOURCE, Reference, parse_template
from coterie.team.tools import assign_tool_names, index_tools


def _validate_node_id(node_id: str) -> str:
    if node_id == TASK_SOURCE:
        raise ValueError("'task' is reserved for ${task}; choose another id")
    if not (0 < len(node_id) <= 200 and node_id.isprintable() and node_id == node_id.strip()):
        raise ValueError(
            f"{node_id[:80]!r} should be 1 to 200 printable characters, "
            "with no leading or trailing space"
        )
    if not set(node_id).isdisjoint(".${}"):
        raise ValueError(f"{node_id!r} cannot be referenced; remove '.', '$' and braces")
    return node_id


NodeId = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_validate_node_id)]
TimeoutSeconds = Annotated[float, Field(gt=0, le=30 * 86_400)]


class ToolConfig(StrictModel):
    """The tool settings that a node can override. It can only lower them."""

    timeout: TimeoutSeconds | None = None
    max_bytes: int | None = Field(None, gt=0, lt=2**31)


class NodeTool(StrictModel):
    """Overrides for one of the tools of the node's agent."""

    name: str
    config: ToolConfig = Field(default_factory=ToolConfig)


class NodeAgent(StrictModel):
    """The agent that runs a node. A string is shorthand for `{name: ...}`."""

    name: NameReference
    params: dict[str, JsonValue] = Field(default_factory=dict)
    """Passed to a handler in addition to its inputs."""
    tools: list[
        Annotated[
            NodeTool, BeforeValidator(expand_name_shorthand, json_schema_input_type=str | NodeTool)
        ]
    ] = Field(default_factory=list)


class Node(StrictModel):
    """One turn of one agent."""

    id: NodeId
    agent: Annotated[
        NodeAgent, BeforeValidator(expand_name_shorthand, json_schema_input_type=str | NodeAgent)
    ]
    inputs: dict[str, JsonValue] = Field(default_factory=dict)
    """Strings at any depth can contain `${task}` and `${node.key}` references."""
    timeout_seconds: TimeoutSeconds | None = None
    """The timeout of one attempt. Defaults to the agent's."""
    max_retries: int | None = Field(None, ge=0, le=limits.MAX_NODE_RETRIES)
    """Defaults to the agent's."""


class Edge(StrictModel):
    """`target` starts after `source` has finished."""

    source: NodeId
    target: NodeId


@dataclass(slots=True)
class ResolvedNode:
    """A node with its parsed references, and the ids of its adjacent nodes."""

    definition: Node
    template: Any
    """The node's `[inputs, params]`, for `ReferenceExpander.expand_template`."""
    dependencies: list[str]
    dependents: list[str] = field(default_factory=list)


class Graph(StrictModel):
    nodes: list[Node] = Field(default_factory=list, max_length=limits.MAX_GRAPH_NODES)
    edges: list[Edge] = Field(default_factory=list)
    """Dependencies in addition to those that references imply."""
    concurrency: PositiveInt = 16
    """The maximum number of running nodes. If a team file sets it, a request can only lower it."""

    def validate_nodes(self, agents: Mapping[str, Agent]) -> None:
        """Raise `ValueError` for a cycle, a duplicate id, or an unknown agent, tool or node."""
        for node in self.nodes:
            _validate_node_agent(node, agents)
        dependencies = {node_id: node.dependencies for node_id, node in self.resolved_nodes.items()}
        try:
            graphlib.TopologicalSorter(dependencies).prepare()
        except graphlib.CycleError as error:
            cycle = join_truncated(error.args[1], " -> ")
            raise ValueError(f"nodes form a cycle: {cycle}") from None

    @cached_property
    def resolved_nodes(self) -> dict[str, ResolvedNode]:
        """The nodes by id, in declaration order."""
        nodes: dict[str, ResolvedNode] = {}
        node_ids = {node.id for node in self.nodes}
        # Ids are turn keys and output keys, so they keep the normalization form that they have.
        ids_by_name = {normalize_name(node.id): node.id for node in self.nodes}

        def resolve_id(text: str) -> str:
            return text if text in node_ids else ids_by_name.get(normalize_name(text), text)

        for node in self.nodes:
            if node.id in nodes:
                raise ValueError(f"duplicate node id {node.id!r}")
            nodes[node.id] = _resolve_node(node, node_ids, resolve_id)
        for edge in self.edges:
            source_id, target_id = resolve_id(edge.source), resolve_id(edge.target)
            for node_id in (source_id, target_id):
                if node_id not in node_ids:
                    raise ValueError(
                        f"edge {edge.source} -> {edge.target}: unknown node {node_id!r}"
                    )
            nodes[target_id].dependencies.append(source_id)
        for node_id, resolved_node in nodes.items():
            resolved_node.dependencies = list(dict.fromkeys(resolved_node.dependencies))
            for dependency_id in resolved_node.dependencies:
                nodes[dependency_id].dependents.append(node_id)
        return nodes


def parse_graph(text: str, agents: Mapping[str, Agent], source: str = "graph") -> Graph:
    """Parse and validate a graph that is sent with a run.

    Args:
        text: JSON for `{concurrency, graph: {nodes, edges}}` or `{concurrency, nodes, edges}`.
        agents: The team's agents, by name.
        source: The prefix of error messages, such as the file's path.

    Returns:
        A graph with at least one node.

    Raises:
        InvalidInput: `text` is not a valid graph for `agents`.
    """
    document = parse_json(text, source)
    if isinstance(document, dict) and isinstance(document.get("graph"), dict):
        nested_fields = document.pop("graph")
        if duplicates := sorted(document.keys() & nested_fields.keys()):
            raise InvalidInput(f"{source}: {duplicates[0]!r} is both inside and outside `graph`")
        document |= nested_fields
    elif isinstance(document, dict) and "graph" in document:
        raise InvalidInput(f"{source}: `graph` should be a mapping with `nodes`")
    graph = validate_model(Graph, document, source)
    if not graph.nodes:
        raise InvalidInput(f"{source}: has no nodes; list them under `nodes`")
    try:
        graph.validate_nodes(agents)
    except ValueError as error:
        raise InvalidInput(f"{source}: {error}") from None
    return graph


def join_truncated(items: Sequence[str], separator: str = ", ", max_items: int = 20) -> str:
    """Join the first `max_items` and count the others, to bound a message about a large graph."""
    suffix = [f"{len(items) - max_items} more"] if len(items) > max_items else []
    return separator.join([*items[:max_items], *suffix])


def _resolve_node(node: Node, node_ids: set[str], resolve_id: Callable[[str], str]) -> ResolvedNode:
    references: list[Reference] = []
    try:
        template = parse_template([node.inputs, node.agent.params], references, resolve_id)
    except ValueError as error:
        raise ValueError(f"node {node.id!r}: {error}") from None
    node_references = [reference for reference in references if reference.source != TASK_SOURCE]
    for reference in node_references:
        if reference.source not in node_ids:
            raise ValueError(
                f"node {node.id!r}: {reference} refers to unknown node {reference.source!r}; "
                f"{ESCAPE_HINT}"
            )
    return ResolvedNode(node, template, [reference.source for reference in node_references])


def _validate_node_agent(node: Node, agents: Mapping[str, Agent]) -> None:
    name = node.agent.name
    if name not in agents:
        raise ValueError(f"node {node.id!r}: {describe_unknown_agent(name, agents)}")
    agent = agents[name]
    for node_tool in node.agent.tools:
        tools_by_name = index_tools(assign_tool_names(agent.tools, agent.mcp))
        if node_tool.name not in tools_by_name:
            raise ValueError(
                f"node {node.id!r}: agent {name} has no tool {node_tool.name!r}, and a graph "
                f"cannot grant one; available tools: {', '.join(agent.tool_names) or 'none'}"
            )
        team_config = tools_by_name[node_tool.name].entry.config
        for setting, requested_limit in node_tool.config:
            team_limit = team_config.get(setting)
            if not (requested_limit and isinstance(team_limit, int | float)):
                continue
            if requested_limit > team_limit:
                # The message omits `team_limit`, since only admins may read a tool's config.
                raise ValueError(
                    f"node {node.id!r}: {node_tool.name}'s {setting} exceeds the value in the team "
                    f"file, and a graph can only lower it; got {requested_limit}"
                )
