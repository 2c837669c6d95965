// Each pattern's own view, drawn from the keys of its turns and the notes that it records.

import { h } from "../dom.js";
import { empty } from "../parts.js";
import { data } from "../text.js";
import { discussion } from "./discussion.js";
import { graph } from "./graph.js";
import { magentic } from "./magentic.js";
import { planExecute } from "./plan-execute.js";
import { reviewLoop } from "./review-loop.js";
import { stage } from "./stages.js";

const VIEWS = {
  "plan-execute": { name: "Plan", draw: planExecute },
  "review-loop": { name: "Cycles", draw: reviewLoop },
  magentic: { name: "Ledger", draw: magentic },
  graph: { name: "Graph", draw: graph },
  discussion: { name: "Discussion", draw: discussion },
};

export function patternView(kind) {
  const { name, draw } = VIEWS[kind] ?? { name: "Notes", draw: notes };
  const view = (scene) => {
    const parts = draw(scene);
    return parts.some(Boolean) ? h("div.stages", parts) : empty("Nothing has been recorded");
  };
  return { name, view };
}

/** A user's own pattern. */
function notes({ record }) {
  const note = ({ key, kind, json }) => stage(kind === key ? kind : `${kind} · ${key}`, data(json));
  return [...record.notes.values()].map(note);
}
