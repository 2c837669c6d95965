// Where the user is, kept in the URL's fragment so that it outlasts a reload and can be shared.

import { redraw } from "./dom.js";

export const runLink = (id) => `#/runs/${id}`;

export function openRun(run) {
  location.hash = runLink(run.id);
}

export function here() {
  const [path, query] = location.hash.slice(1).split("?");
  return { path: path || "/", choices: new URLSearchParams(query) };
}

export const chosen = (name) => here().choices.get(name) ?? "";

/** Keeps a choice within a page, such as a tab, without adding to the browser's history. */
export function choose(name, value) {
  const { path, choices } = here();
  if (value) choices.set(name, value);
  else choices.delete(name);
  history.replaceState(null, "", `#${path}${choices.size ? `?${choices}` : ""}`);
  redraw();
}
