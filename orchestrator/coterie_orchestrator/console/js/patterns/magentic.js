// The manager's fact sheet and plan as they stand, and then each round, stall and replan.

import { h } from "../dom.js";
import { capital } from "../format.js";
import { bullets, callout } from "../parts.js";
import { turnRow } from "../run/turns.js";
import { parsed } from "../text.js";
import { byStage, signOff, stage, stageName } from "./stages.js";

const FACTS = { given: "Given", look_up: "To look up", derive: "To derive", guessed: "Guessed" };

export function magentic(scene) {
  const { record } = scene;
  let ledger;
  let assignments = [];
  const stages = byStage(record).map(([key, turns]) => {
    const [kind, number] = key.split("-");
    if (kind === "round") {
      const rows = turns.map((turn) => memberRow(scene, turn, assignments));
      return stage(stageName(key), rows, judgement(scene, `judge-${number}`));
    }
    const [turn] = turns;
    if (kind === "summary") return stage("Summary", turnRow(scene, turn, { title: "Writes the answer" }));
    assignments = parsed(turn.reply?.json)?.assignments ?? [];
    if (kind === "judge") return null;
    const replan = record.note(key, "replan");
    const plan = replan ?? record.note(key, "ledger");
    ledger = plan ?? ledger;
    return stage(
      number === "1" ? "Planning" : `Replan ${number - 1}`,
      turnRow(scene, turn, { title: "Writes the fact sheet and the plan", gist: "" }),
      replan && callout("warn", "Replanned", h("p", replan.reason)),
      plan && h("details.inset", h("summary", "This plan"), planList(plan)),
      signOff(record, key),
    );
  });
  return [ledger && factSheet(ledger), ...stages];
}

const planList = ({ plan }) => h("ol", plan.map((line) => h("li", line)));

function factSheet(ledger) {
  const group = ([name, title]) =>
    ledger.facts[name].length > 0 && h("div", h("h4", title), bullets(ledger.facts[name]));
  const groups = Object.entries(FACTS).map(group);
  return h(
    "div.ledger",
    stage("Fact sheet", groups.some(Boolean) ? groups : h("p.quiet", "No facts were listed.")),
    stage("Plan", planList(ledger)),
  );
}

function memberRow(scene, turn, assignments) {
  const nth = Number(turn.key.split("/")[2] ?? 1);
  const assignment = assignments.filter(({ member }) => member === turn.agent)[nth - 1];
  return turnRow(scene, turn, { title: assignment?.task ?? "Reports" });
}

function judgement(scene, key) {
  const { record } = scene;
  const [judged, stall] = [record.note(key, "judgement"), record.note(key, "stall")];
  const row = turnRow(scene, record.turns.get(key), { title: "Judges the round", gist: "" });
  if (stall) return [row, callout("warn", `Stall ${judged.stalls}`, h("p", capital(stall.reason)))];
  const [tone, title] = judged?.done ? ["good", "Done"] : ["plain", "Progress"];
  return [row, judged && callout(tone, title, h("p", judged.reason))];
}
