// Past and present runs, newest first.

import { get, poll } from "../api.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { empty, icon, loading, problem, stateBadge } from "../parts.js";
import { choose, chosen, runLink } from "../places.js";

const REFRESH_MS = 2000;
const STATES = ["running", "waiting", "succeeded", "escalated", "failed", "cancelled"];

export function runsPage(signal) {
  let list, reading;
  let teams = [];
  /** The token of each page before this one. */
  const earlier = [];

  function load() {
    reading?.abort();
    reading = new AbortController();
    const current = AbortSignal.any([signal, reading.signal]);
    const query = new URLSearchParams({ team: chosen("team"), pageToken: chosen("page") });
    if (chosen("state")) query.set("state", `RUN_STATE_${chosen("state").toUpperCase()}`);
    const state = (list = { ...list, error: "" });
    poll(state, current, REFRESH_MS, async () => {
      Object.assign(state, await get(`runs?${query}`, current));
    });
  }

  function filter(name, value) {
    earlier.length = 0;
    choose(name, value);
    turnTo("");
  }

  function turnTo(token) {
    choose("page", token);
    scrollTo(0, 0);
    load();
  }

  function filters() {
    const names = new Set([...teams, ...(list.runs ?? []).map((run) => run.team), chosen("team")]);
    const option = (name) =>
      h("option", { key: name, value: name, selected: name === chosen("team") }, name || "All teams");
    const button = (state) => {
      const pressed = { "aria-pressed": String(state === chosen("state")) };
      const onclick = () => filter("state", state);
      return h("button", { ...pressed, onclick }, format.capital(state || "all"));
    };
    const picker = { "aria-label": "Team", onchange: ({ target }) => filter("team", target.value) };
    return h(
      "div.heading",
      h("div.segments", { role: "group", "aria-label": "State" }, ["", ...STATES].map(button)),
      h("select", picker, [...names.add("")].sort().map(option)),
    );
  }

  function pager() {
    if (!chosen("page") && !list.nextPageToken) return null;
    const newer = { disabled: !chosen("page"), onclick: () => turnTo(earlier.pop() ?? "") };
    const onclick = () => {
      earlier.push(chosen("page"));
      turnTo(list.nextPageToken);
    };
    return h(
      "div.pager",
      h("button", newer, icon("left"), "Newer"),
      h("button", { disabled: !list.nextPageToken, onclick }, "Older", icon("right")),
    );
  }

  function results() {
    if (!list.loaded) return problem(list.error) || loading();
    if (list.runs.length) return h("div.card.runs", list.runs.map(runRow));
    if (chosen("state") || chosen("team")) return empty("No runs match", h("p", "Try other filters."));
    const start = h("a.button.primary", { href: "#/" }, "Start a run");
    return empty("No runs yet", h("p", "Each run is kept here, with all that it did."), start);
  }

  load();
  // Without this the filter still offers the teams in the list, and the list reports the fault.
  get("teams", signal).then((served) => {
    teams = served.teams.map((team) => team.name);
    redraw();
  }, () => {});
  return { title: () => "Runs", view: () => h("div.stack", h("h1", "Runs"), filters(), results(), pager()) };
}

function runRow(run) {
  const about = [run.team, run.afterRun && "follow-up", run.forkedFrom && "fork", run.owner];
  const ended = Boolean(run.endTime);
  const tokens = ended ? format.tokens(run.usage) : 0;
  const created = { datetime: run.createTime, title: new Date(run.createTime).toLocaleString() };
  return h(
    "a.run-row",
    { key: run.id, href: runLink(run.id) },
    stateBadge(run),
    h("span.what", h("strong", run.task || "A graph"), h("span", about.filter(Boolean).join(" · "))),
    h("span.figure.wide-only", tokens > 0 && format.count(tokens, "token")),
    h("span.figure.wide-only", ended && format.duration(run.runningSeconds)),
    h("time.figure", created, format.ago(run.createTime)),
  );
}
