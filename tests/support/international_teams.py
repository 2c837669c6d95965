"""Teams whose names are in several scripts, and are written in both normalization forms."""

import unicodedata

from tests.support.helpers import write_team

CHINESE, FRENCH, HINDI, THAI = "会计", "Rédactrice", "लेखाकार", "นักบัญชี"
GRAPH_TEAM = "équipe-团队"


def decompose_text(text):
    return unicodedata.normalize("NFD", text)


def write_graph_team(directory):
    """A chain of three nodes. Some names are written in NFD."""
    reference = f"${{{decompose_text(FRENCH)}.text}} ${{{CHINESE}.text}}"
    nodes = [
        {"id": CHINESE, "agent": CHINESE, "inputs": {"task": "${task}"}},
        {"id": FRENCH, "agent": FRENCH, "inputs": {"task": f"${{{CHINESE}.text}}"}},
        {"id": "last", "agent": decompose_text(FRENCH), "inputs": {"task": reference}},
    ]
    return write_team(
        directory,
        name=decompose_text(GRAPH_TEAM),
        agents={CHINESE: {}, decompose_text(FRENCH): {}},
        pattern={"kind": "graph", "nodes": nodes},
    )


def expect_graph_run(model):
    """Return the answer of a run whose task is "Count"."""
    model.expect("Count", reply="one")
    model.expect("one", reply="two")
    model.expect("two one", reply="three")
    return "three"
