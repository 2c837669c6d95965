import os
import signal
from types import SimpleNamespace

import pytest

from coterie.errors import InvalidInput
from coterie.team import load_team
from coterie.testing import Held
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.patterns import resolve_pattern
from tests.support.doc_examples import load_documented_team, read_example
from tests.support.helpers import filter_notes, write_team


def load_pattern_source(directory, source):
    (directory / "user_pattern.py").write_text(source)
    pattern = {"kind": "custom", "function": "user_pattern:pattern", "settings": {"words": ["a"]}}
    return resolve_pattern(load_team(write_team(directory, agents={"a": {}}, pattern=pattern)))


def test_the_documented_pattern_survives_a_killed_orchestrator(launch, model, tmp_path):
    (tmp_path / "contest.py").write_text(read_example("custom-patterns.md", "python"))
    stack = launch(load_documented_team("custom-patterns.md", tmp_path), server_mode=True)
    client = stack.client()
    for tone in ("plain", "funny", "bold"):
        model.expect(f"Make it {tone}.", reply=f"A {tone} loaf.")
    in_flight, choice = Held(), {"reason": "It made me smile.", "number": 2}
    model.expect("You pick", reply=in_flight)
    model.expect("You pick", "2. A funny loaf.", reply=choice | {"number": 4})
    model.expect("You pick", reply=choice)

    run = client.start("contest", "A slogan for a bakery")
    assert in_flight.arrived.wait(30)
    os.kill(stack.pids["orchestrator"], signal.SIGKILL)
    run = client.wait(run.id)

    assert (run.state, run.answer) == (pb.RUN_STATE_SUCCEEDED, "A funny loaf.")
    assert filter_notes(client.events(run.id), "choice") == [choice]


async def test_a_returned_string_is_the_answer_and_runs_do_not_share_settings(tmp_path):
    pattern = load_pattern_source(
        tmp_path,
        "async def pattern(run, settings):\n"
        "    settings['words'].append(run.task)\n"
        "    return ' '.join(settings['words'])\n",
    )
    assert [(await pattern(SimpleNamespace(task=task))).answer for task in "bc"] == ["a b", "a c"]


async def test_another_return_type_is_an_error(tmp_path):
    with pytest.raises(TypeError, match="returned NoneType; return a str or an Outcome"):
        await load_pattern_source(tmp_path, "async def pattern(run, settings): pass")(None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def pattern(run, settings): pass", "async def name"),
        ("async def pattern(run): pass", "async def name"),
        ("async def other(run, settings): pass", "function 'pattern'"),
        ("async def", "SyntaxError"),
    ],
)
def test_a_missing_or_invalid_pattern_function_is_rejected(tmp_path, source, message):
    with pytest.raises(InvalidInput, match=message):
        load_pattern_source(tmp_path, source)
