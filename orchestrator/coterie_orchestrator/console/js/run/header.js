// What the run is, where it stands, what it has spent, and what can be done with it.

import { post, remove } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { icon, problem, stateBadge } from "../parts.js";
import { runLink } from "../places.js";
import { plain } from "../text.js";

const TITLE_CHARACTERS = 160;

export function header(scene) {
  const { record, id } = scene;
  const { task, team, pattern, afterRun, forkedFrom } = record.started;
  const { usage } = record;
  const figure = (name, value) => h("div", h("dt", name), h("dd", value));
  return h(
    "header.run-header",
    h(
      "div.heading",
      h(
        "p.about",
        h("span", { role: "status" }, stateBadge({ ...record.run, state: record.state })),
        h("strong", team),
        h("span", pattern),
        h("code.wide-only", id),
        afterRun && h("a", { href: runLink(afterRun) }, "Follows an earlier run"),
        forkedFrom && h("a", { href: runLink(forkedFrom) }, "Forked from a run"),
      ),
      controls(scene),
    ),
    h(
      "div.heading",
      h("h1", { dir: "auto" }, format.shortened(task, TITLE_CHARACTERS) || `A graph for ${team}`),
      h(
        "dl.figures",
        figure("Time", format.duration(record.seconds)),
        figure("Turns", format.number(record.turns.size)),
        figure("Tokens", `${usage.lostCalls ? "≈ " : ""}${format.number(format.tokens(usage))}`),
        figure("Cost", format.cost(usage)),
      ),
    ),
    task.length > TITLE_CHARACTERS && h("details", h("summary", "The whole task"), plain(task)),
    problem(scene.action("control").error),
  );
}

function controls(scene) {
  const { record, id } = scene;
  const action = scene.action("control");
  const button = (selector, name, work) =>
    h(selector, { key: name, disabled: action.busy, onclick: () => action.take(work) }, name);
  const send = (verb) => () => post(`runs/${id}/${verb}`).then(scene.changed);
  async function discard() {
    if (!confirm("Delete this run, with its events and files?")) return;
    await remove(`runs/${id}`);
    location.hash = "#/runs";
  }
  const { traceUrl, interrupted } = record.run;
  const trace = { href: traceUrl, target: "_blank", rel: "noopener noreferrer" };
  const canResume = interrupted || record.state === "RUN_STATE_FAILED";
  const shown = [
    traceUrl && h("a.button", trace, "Trace", icon("out")),
    record.ended ? button("button", "Delete", discard) : button("button", "Cancel run", send("cancel")),
    canResume && button("button.primary", "Resume", send("resume")),
  ];
  return h("div.buttons", shown.filter(Boolean));
}
