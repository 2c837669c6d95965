// How the run ended, and the way to carry its conversation on.

import { post } from "../api.js";
import { h, redraw } from "../dom.js";
import { capital, words } from "../format.js";
import { callout, problem } from "../parts.js";
import { openRun } from "../places.js";
import { data, markdown, parsed } from "../text.js";
import { renderBudgetForm } from "./budget.js";
import { gallery } from "./files.js";

const TONES = { RUN_STATE_FAILED: "bad", RUN_STATE_ESCALATED: "warn", RUN_STATE_CANCELLED: "plain" };
const COPIED_MS = 1500;
let copied = false;

export function outcome(scene) {
  const { record } = scene;
  const { ended, run } = record;
  if (run.interrupted && !ended) return callout("warn", "Interrupted", h("p", capital(run.detail)));
  const pictures = gallery(record.files);
  if (!ended) return pictures && h("section.card.panel", pictures);
  const { state, stopReason, detail, answer, unknownOutcomes } = ended;
  const tone = TONES[state];
  const doubt = (call) => h("p", "It is not known whether ", h("code", call.name), " took effect.");
  return h(
    "div.stack",
    tone &&
      callout(
        tone,
        capital(words(stopReason)),
        h("p", detail),
        stopReason === "STOP_REASON_DIVERGED" && h("p", "Restore the pattern, then resume the run."),
        unknownOutcomes.map(doubt),
        renderBudgetForm(scene),
      ),
    (answer || pictures) &&
      h(
        "section.card.panel.answer",
        { "aria-label": "Answer" },
        h("div.heading", h("h2.label", tone ? "Best work so far" : "Answer"), copyButton(answer)),
        pictures,
        answer && (typeof parsed(answer) === "object" ? data(answer) : markdown(answer)),
        !tone && detail && h("p.quiet", detail),
      ),
    run.hints.map((hint) => callout("plain", "Hint", h("p", hint))),
  );
}

function copyButton(text) {
  const show = (value) => {
    copied = value;
    redraw();
  };
  const onclick = async () => {
    await navigator.clipboard.writeText(text);
    show(true);
    setTimeout(show, COPIED_MS, false);
  };
  // Browsers give the clipboard only to HTTPS and loopback pages.
  return isSecureContext && text && h("button.ghost", { onclick }, copied ? "Copied" : "Copy");
}

export function followUp(scene) {
  const { ended, started } = scene.record;
  const { team, language, graph } = started;
  const action = scene.action("follow up");
  const start = async ({ task }) =>
    openRun(await post("runs", { team, task, language, graph, afterRun: scene.id }));
  const box = { name: "task", rows: 2, required: true, "aria-label": "Follow-up" };
  return (
    ended &&
    h(
      "form.composer",
      action.form(start),
      h("textarea", { ...box, placeholder: "Ask a follow-up. The team remembers this run." }),
      problem(action.error),
      h("footer", h("button", { type: "submit", disabled: action.busy }, "Follow up")),
    )
  );
}
