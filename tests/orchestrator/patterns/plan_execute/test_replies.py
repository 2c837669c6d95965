import pytest

from coterie_orchestrator.patterns.plan_execute.replies import build_plan_model


def build_step(task, *needs):
    return {"executor": "executor", "task": task, "needs": list(needs)}


@pytest.mark.parametrize("needs", [[], [1]])
def test_lookup_steps_are_inserted_for_the_facts_that_a_single_step_names(needs):
    reply = {
        "look_up": ["rent", "unused", "tax"],
        "steps": [build_step("Add [rent] to [tax].", *needs)],
    }
    assert build_plan_model("executor").model_validate(reply).model_dump() == {
        "steps": [
            build_step("Look up: rent"),
            build_step("Look up: tax"),
            build_step("Add [rent] to [tax].", 1, 2),
        ]
    }
