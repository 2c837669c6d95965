// A turn as one row, and the list of all turns.

import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { agentName, empty, icon, mark } from "../parts.js";
import { choose, chosen } from "../places.js";

const PAGE = 50;
const GIST_CHARACTERS = 200;

/** A row for a turn, or with `agent`, for one that is planned and has not begun. */
export function turnRow(scene, turn, { title, agent = turn?.agent, note, gist = gistOf(turn) }) {
  if (!agent) return null;
  const { record } = scene;
  const tools = new Set(turn?.steps.filter((step) => step.call).map((step) => step.call.name));
  const isCurrent = Boolean(turn) && turn === scene.turn;
  return h(
    "button.row.turn",
    { disabled: !turn, "aria-current": isCurrent, onclick: () => scene.select(turn) },
    mark(record.stateOf(turn)),
    h(
      "span.what",
      h(
        "span.line",
        agentName(agent, record.hueOf(agent)),
        h("span.title", title),
        note && h("span.quiet", note),
        [...tools].map((tool) => h("code.chip", tool)),
      ),
      gist && h("span.gist", gist),
    ),
    h("span.figure", turn?.end && !turn.copied && duration(turn.latest - turn.began)),
  );
}

function gistOf(turn) {
  if (!turn) return "";
  const stored = turn.failure?.message || turn.reply?.text || turn.reply?.json;
  const text = stored?.slice(0, GIST_CHARACTERS) ?? turn.live.slice(-GIST_CHARACTERS);
  // A table's rows mean nothing on one line.
  return text.replace(/^\|.*/gm, "").replace(/\*\*|`|^#+ /gm, "");
}

export function turnsView(scene) {
  const sought = chosen("find").toLowerCase();
  const { record } = scene;
  const matches = (turn) =>
    `${turn.key} ${turn.agent} ${record.stateOf(turn)}`.toLowerCase().includes(sought);
  const turns = [...record.turns.values()].filter(matches);
  const from = Math.min(Number(chosen("from")) || 0, turns.length);
  const to = Math.min(from + PAGE, turns.length);
  const oninput = ({ target }) => {
    choose("from", "");
    choose("find", target.value);
  };
  const label = "Find by key, agent or state";
  const search = { type: "search", value: chosen("find"), placeholder: label, "aria-label": label };
  const turner = (name, side, disabled, first) =>
    h("button.square", { "aria-label": name, disabled, onclick: () => choose("from", first) }, icon(side));
  return h(
    "div.stack",
    h(
      "div.heading",
      h("input", { ...search, oninput }),
      turns.length > PAGE &&
        h(
          "div.buttons",
          h("span.figure", `${number(from + 1)}–${number(to)} of ${number(turns.length)}`),
          turner("Earlier turns", "left", !from, Math.max(from - PAGE, 0)),
          turner("Later turns", "right", to === turns.length, to),
        ),
    ),
    turns.length
      ? h("div.rows", turns.slice(from, to).map((turn) => turnRow(scene, turn, { title: turn.key })))
      : empty(sought ? "No turns match" : "No turns yet"),
  );
}
