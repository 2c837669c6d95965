// Resumes a run that reached a limit, with a new budget.

import { post } from "../api.js";
import { h } from "../dom.js";
import { problem } from "../parts.js";

const LIMITS = {
  STOP_REASON_TIME_LIMIT: { name: "seconds", label: "More seconds", step: "any" },
  STOP_REASON_TURN_LIMIT: { name: "turns", label: "More turns", step: 1 },
  STOP_REASON_TOKEN_LIMIT: { name: "tokens", label: "More tokens", step: 1 },
  STOP_REASON_COST_LIMIT: { name: "cost", label: "More US dollars", step: "any" },
};

/** Takes a `Run` or a `RunEnded`. Returns `undefined` unless a limit of its budget ended it. */
export const getReachedLimit = ({ state, stopReason }) =>
  state === "RUN_STATE_ESCALATED" ? LIMITS[stopReason] : undefined;

export function renderBudgetForm(scene) {
  const { ended, started } = scene.record;
  const limit = getReachedLimit(ended);
  if (!limit) return null;
  const { name, label, step } = limit;
  const action = scene.action("resume");
  const form = action.form(async (fields) => {
    await post(`runs/${scene.id}/resume`, { limits: { [name]: Number(fields[name]) } });
    scene.changed();
  });
  const input = { type: "number", name, step, min: 0, required: true, value: started.limits[name] };
  return h(
    "form.budget",
    { ...form, key: name },
    h("label", label, h("input", input)),
    h("button.primary", { type: "submit", disabled: action.busy }, "Resume"),
    problem(action.error),
  );
}
