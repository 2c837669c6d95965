// One run, live or past. The parts in ../run and ../patterns draw it from a `scene`.

import { h } from "../dom.js";
import { number, shortened, words } from "../format.js";
import { Action, empty, loading, problem } from "../parts.js";
import { patternView } from "../patterns/index.js";
import { choose, chosen } from "../places.js";
import { filesView } from "../run/files.js";
import { Follower } from "../run/follow.js";
import { header } from "../run/header.js";
import { inspector } from "../run/inspector.js";
import { followUp, outcome } from "../run/outcome.js";
import { questions } from "../run/questions.js";
import { timeline } from "../run/timeline.js";
import { turnsView } from "../run/turns.js";
import { usageView } from "../run/usage.js";

export function runPage(id, signal) {
  const follower = new Follower(id, signal);
  const { record } = follower;
  const actions = new Map();
  const scene = {
    id,
    record,
    /** The turn in the inspector. */
    turn: null,
    action: (name) => actions.get(name) ?? actions.set(name, new Action()).get(name),
    changed: () => follower.wake(),
    select(turn) {
      choose("turn", turn.key);
      document.querySelector(".inspector").scrollIntoView({ block: "nearest" });
    },
    step(by) {
      const turns = [...record.turns.values()];
      const turn = turns[turns.indexOf(scene.turn) + by];
      if (turn) choose("turn", (scene.turn = turn).key);
    },
  };

  function view() {
    if (follower.error?.code === 404) {
      const why = h("p", "It was deleted, or it belongs to another token.");
      return empty("There is no such run", why, h("a.button", { href: "#/runs" }, "See all runs"));
    }
    if (!follower.ready) return problem(follower.error?.message) || loading();
    scene.turn = record.turns.get(chosen("turn")) ?? turnToFollow(record, scene.turn);
    return h(
      "div.stack",
      header(scene),
      follower.error?.code !== 0 && problem(follower.error?.message),
      questions(scene),
      timeline(scene),
      h("div.columns", h("div.stack", outcome(scene), tabs(scene), followUp(scene)), inspector(scene)),
    );
  }

  function title() {
    if (!follower.ready) return "Run";
    const state = record.openQuestions.length ? "Needs you" : words(record.state);
    return `${shortened(record.started.task || record.started.team, 60)} (${state})`;
  }

  const keys = { j: () => scene.step(1), k: () => scene.step(-1), Escape: () => choose("turn", "") };
  return { title, view, keys };
}

/** Stays with a turn while it is at work, so that parallel turns do not fight for the panel. */
function turnToFollow(record, current) {
  if (current && record.stateOf(current) === "running") return current;
  const turns = [...record.turns.values()];
  const newest = (state) => turns.findLast((turn) => record.stateOf(turn) === state);
  const failed = record.turns.get(record.ended?.failedTurns[0]);
  return newest("running") ?? newest("waiting") ?? failed ?? turns.at(-1);
}

function tabs(scene) {
  const { record } = scene;
  const all = [
    { id: "", ...patternView(record.started.pattern) },
    { id: "turns", name: "Turns", view: turnsView, count: record.turns.size },
    { id: "files", name: "Files", view: filesView, count: record.files.length },
    { id: "usage", name: "Usage", view: usageView },
  ];
  const current = all.find((tab) => tab.id === chosen("tab")) ?? all[0];
  const button = (tab) => {
    const attributes = {
      role: "tab",
      "aria-selected": String(tab === current),
      tabindex: tab === current ? 0 : -1,
      onclick: () => choose("tab", tab.id),
    };
    return h("button", attributes, tab.name, tab.count > 0 && h("span.count", number(tab.count)));
  };
  const panel = { key: current.id, role: "tabpanel", "aria-label": current.name };
  return h(
    "section.card",
    h("div.tabs", { role: "tablist", onkeydown: moveAmongTabs }, all.map(button)),
    h("div.panel", panel, current.view(scene)),
  );
}

function moveAmongTabs({ key, target }) {
  const tab = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
  tab?.focus();
  tab?.click();
}
