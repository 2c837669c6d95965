// The graph with each node's state: drawn in full while it is small, and as cells when it is large.

import { h } from "../dom.js";
import { count, number, shortened } from "../format.js";
import { agentName, mark } from "../parts.js";
import { layOut, layersOf, NODE } from "./graph-layout.js";

const MOST_DRAWN = 60;
const MOST_CELLS = 2000;
const layouts = new WeakMap();

export function graph(scene) {
  const { record } = scene;
  const nodes = record.note("graph", "graph")?.nodes;
  if (!nodes) return [];
  const isSmall = nodes.length <= MOST_DRAWN;
  if (!layouts.has(nodes)) layouts.set(nodes, isSmall ? layOut(nodes) : layersOf(nodes).flat());
  const groups = Map.groupBy(nodes, (node) => stateOf(record, node.id));
  const tally = ([state, group]) => h("span", mark(state), `${number(group.length)} ${state}`);
  return [
    h("p.legend", [...groups].sort(([a], [b]) => a.localeCompare(b)).map(tally)),
    (isSmall ? drawing : cells)(scene, layouts.get(nodes)),
  ];
}

function stateOf(record, id) {
  const turn = record.turns.get(id);
  // A resume gives a skipped node another chance.
  const isSkipped = !turn && record.notes.get(`skipped ${id}`)?.number > record.resumedAt;
  return isSkipped ? "skipped" : record.stateOf(turn);
}

function nodeAttributes(scene, { id, agent, needs }) {
  const turn = scene.record.turns.get(id);
  const state = stateOf(scene.record, id);
  const because = state === "skipped" && scene.record.note(id, "skipped")?.because;
  const after = needs.length > 0 && `after ${shortened(needs.join(", "), 80)}`;
  return {
    title: [id, agent, state, because, after].filter(Boolean).join(" · "),
    disabled: !turn,
    "data-state": state,
    "aria-current": Boolean(turn) && turn === scene.turn,
    onclick: () => scene.select(turn),
  };
}

function drawing(scene, { width, height, nodes, edges }) {
  const { record } = scene;
  const edge = ({ from, to, path }) =>
    h("path", { d: path, "data-near": [from, to].includes(scene.turn?.key) });
  const box = ({ node, x, y }) =>
    h(
      "button.node",
      { ...nodeAttributes(scene, node), "--x": `${x}px`, "--y": `${y}px` },
      h("span.what", h("strong", node.id), agentName(node.agent, record.hueOf(node.agent))),
      mark(stateOf(record, node.id)),
    );
  const sizes = { "--node-width": `${NODE.width}px`, "--node-height": `${NODE.height}px` };
  const lines = h("svg", { width, height, "aria-hidden": true }, edges.map(edge));
  return h("div.graph", h("div.drawing", sizes, lines, nodes.map(box)));
}

function cells(scene, nodes) {
  const needed = new Set(nodes.find((node) => node.id === scene.turn?.key)?.needs);
  const cell = (node) =>
    h("button.cell", { ...nodeAttributes(scene, node), tabindex: -1, "data-near": needed.has(node.id) });
  const rest = nodes.length - MOST_CELLS;
  return h(
    "div.stack",
    h("div.cells", nodes.slice(0, MOST_CELLS).map(cell)),
    h(
      "p.quiet",
      "Each node comes after those that it needs. The chosen node's needs are outlined.",
      rest > 0 && ` The Turns tab has the other ${count(rest, "node")}.`,
    ),
  );
}
