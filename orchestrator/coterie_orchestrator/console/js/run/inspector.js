// One turn in full: its text as it streams, its tool calls, and the way to fork from it.

import { post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { agentName, callout, icon, mark, problem } from "../parts.js";
import { choose, chosen, openRun } from "../places.js";
import { data, markdown } from "../text.js";

const OPEN_CALLS = 6;
const FAILURES = { handler: "The handler failed", internal: "The agent has a bug" };

export function inspector(scene) {
  const { record, turn } = scene;
  const panel = (...content) => h("aside.card.inspector", { "aria-label": "Turn" }, content);
  if (!turn) return panel(h("p.quiet.panel", record.ended ? "No turn was taken." : "No turn yet."));
  const state = record.stateOf(turn);
  const seconds = (state === "running" ? record.seconds : turn.latest) - turn.began;
  const facts = [
    turn.key,
    turn.copied ? "copied by the fork" : format.duration(seconds),
    turn.usage.modelCalls && format.count(format.tokens(turn.usage), "token"),
    turn.usage.cost && format.cost(turn.usage),
    turn.model,
  ];
  const arrow = (name, label, by) => {
    const attributes = { title: label, "aria-label": label, onclick: () => scene.step(by) };
    return h("button.ghost.square", attributes, icon(name));
  };
  const canFollow = chosen("turn") && record.isRunning;
  return panel(
    h(
      "header",
      h(
        "div.heading",
        h("h2", agentName(turn.agent, record.hueOf(turn.agent)), mark(state)),
        h(
          "div.buttons",
          canFollow && h("button.ghost", { onclick: () => choose("turn", "") }, "Follow live"),
          arrow("left", "Previous turn (k)", -1),
          arrow("right", "Next turn (j)", 1),
        ),
      ),
      h("p.quiet", facts.filter(Boolean).join(" · ")),
    ),
    h(
      "div.scroller",
      { key: turn.key, tabindex: 0, "data-state": state },
      h("div.steps", turn.steps.map((step) => stepView(step, turn, state)), speech(record, turn)),
    ),
    forks(scene),
  );
}

/** What a turn says: its reply, its failure, or its text so far. */
export function speech(record, turn) {
  const { reply, failure, live } = turn;
  if (reply) return reply.json ? data(reply.json) : markdown(reply.text);
  if (failure) {
    const kind = format.words(failure.kind);
    return callout("bad", FAILURES[kind] ?? format.capital(kind), h("p", failure.message));
  }
  const isRunning = record.stateOf(turn) === "running";
  return h(
    "div.speaking",
    live && (live.startsWith("{") ? data(live) : markdown(live)),
    isRunning && h("span.dots", { role: "img", "aria-label": "Working" }),
  );
}

function stepView(step, turn, turnState) {
  if (step.call) return toolCall(step, turn, turnState);
  if (step.retried) return callout("warn", "Tried again", h("p", step.retried.message));
  if (step.modelFailure) {
    const { call, message } = step.modelFailure;
    return callout("warn", `${call?.model ? format.formatModel(call) : "The model"} failed`, h("p", message));
  }
  if (step.model) return h("p.quiet", `Answered by ${step.model}.`);
  if (step.revoked) return h("p.quiet", h("code", step.revoked), " did not start.");
  if (step.changed) return callout("warn", "Request changed", h("p", "The turn keeps its stored events."));
  if (step.rejection) return callout("warn", "Asked again", h("p", step.rejection), data(step.text));
  if (!step.shortened) return markdown(step.text);
  const [before, after] = [step.shortened.charactersBefore, step.shortened.charactersAfter];
  return h("p.quiet", `Cut from ${format.number(before)} to ${format.count(after, "character")}.`);
}

function toolCall({ call, result, answer, edit }, turn, turnState) {
  const state = result ? (result.failed ? "failed" : "done") : turnState;
  return h(
    "details.tool",
    { open: turn.steps.length <= OPEN_CALLS },
    h(
      "summary",
      icon("tool"),
      h("code", call.name),
      h("span.figure", result?.seconds > 0 && format.duration(result.seconds)),
      mark(state),
    ),
    call.arguments && data(call.arguments),
    answer && h("p.quiet", `${answer.by} answered: ${answer.text}`),
    edit && [h("p.quiet", `${edit.by} changed the arguments to:`), data(edit.arguments)],
    result && h("div.result", data(result.result)),
  );
}

function forks(scene) {
  const { turn } = scene;
  const action = scene.action("fork");
  const button = (label, title, at) => {
    const fork = async () => openRun(await post(`runs/${scene.id}/fork`, { at }));
    const attributes = { title, disabled: action.busy, onclick: () => action.take(fork) };
    return h("button.ghost", attributes, icon("fork"), label);
  };
  return h(
    "footer",
    button("Fork before", "Start a new run that takes this turn again", turn.firstEvent - 1),
    turn.end && button("Fork after", "Start a new run that keeps this turn", turn.lastEvent),
    problem(action.error),
  );
}
