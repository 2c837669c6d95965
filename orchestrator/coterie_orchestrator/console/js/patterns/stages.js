// What the patterns' views have in common.

import { h } from "../dom.js";
import { capital } from "../format.js";
import { bullets, callout } from "../parts.js";
import { markdown } from "../text.js";

export const stage = (title, ...content) => h("section.stage", h("h3.label", title), content);

/** The turns by the first part of their keys, such as `cycle-2`, in the order in which they began. */
export const byStage = (record) => [
  ...Map.groupBy(record.turns.values(), (turn) => turn.key.split("/")[0]),
];

export const stageName = (key) => capital(key.replace("-", " "));

export function verdict(note) {
  if (!note) return null;
  const [tone, title] = note.approved ? ["good", "Approved"] : ["warn", "Sent back"];
  return callout(tone, title, note.reason && markdown(note.reason), bullets(note.missing ?? []));
}

export function signOff(record, key) {
  const asked = record.latestQuestions.get(`${key}#sign-off`);
  if (!asked?.answer) return null;
  const { text, by, comment } = asked.answer;
  const [tone, did] = text === "approve" ? ["good", "Signed off"] : ["warn", "Refused"];
  return callout(tone, `${did} by ${by}`, comment && h("p", comment));
}
