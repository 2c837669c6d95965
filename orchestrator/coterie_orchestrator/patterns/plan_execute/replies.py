"""The typed replies of the planner and the reviewer, also recorded as `plan` and `verdict` notes.

The JSON Schemas and validation messages of these models are sent to the agents, and replay
compares the schemas. A class docstring would become part of a schema, so the classes have none.
"""

from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, create_model, model_validator

MAX_STEPS = 5


class PlanStep(BaseModel):
    executor: str
    task: str = Field(min_length=1)
    needs: list[int] = Field(default_factory=list)


class Plan(BaseModel):
    # These fields are first, so that the model lists the missing facts before it generates steps.
    outline: str = Field("", exclude=True)
    look_up: list[str] = Field(default_factory=list, exclude=True)
    steps: list[PlanStep]

    @model_validator(mode="after")
    def _insert_lookup_steps(self) -> Self:
        """A small model often lists a fact in `look_up`, but writes only the step that uses it."""
        if len(self.steps) == 1:
            (step,) = self.steps
            facts = [fact for fact in dict.fromkeys(self.look_up) if f"[{fact}]" in step.task]
            if 0 < len(facts) < MAX_STEPS:
                step.needs = list(range(1, len(facts) + 1))
                self.steps[:0] = [
                    type(step)(executor=step.executor, task=f"Look up: {fact}") for fact in facts
                ]
        return self

    @model_validator(mode="after")
    def _require_earlier_dependencies(self) -> Self:
        for number, step in enumerate(self.steps, 1):
            for dependency in step.needs:
                if not 1 <= dependency < number:
                    raise ValueError(
                        f"step {number} cannot need step {dependency}: steps count from 1, "
                        "and a step can need only earlier ones. Put the look-ups first"
                    )
        return self


@lru_cache(maxsize=256)
def build_plan_model(*executors: str) -> type[Plan]:
    """Return a subclass of `Plan` whose steps can name only `executors`."""
    executor_type: Any = Literal[executors]
    # "Step" is the key under `$defs` in the schema.
    step_model = create_model("Step", __base__=PlanStep, executor=(executor_type, ...))
    steps_field: Any = (list[step_model], Field(min_length=1, max_length=MAX_STEPS))
    return create_model("Plan", __base__=Plan, steps=steps_field)


class AnswerVerdict(BaseModel):
    answer: str = ""
    approved: bool
    reason: str = ""

    @model_validator(mode="after")
    def _require_answer_if_approved(self) -> Self:
        if self.approved and not self.answer.strip():
            raise ValueError("an approval needs the final answer in `answer`")
        return self
