// Small pieces that several pages use.

import { h, redraw } from "./dom.js";
import { capital, words } from "./format.js";

const ICONS = {
  check: "m3.5 8.5 3 3 6-7",
  cross: "m4.5 4.5 7 7m0-7-7 7",
  left: "m9.5 4-4 4 4 4",
  right: "m6.5 4 4 4-4 4",
  out: "M5 11l6-6M6 5h5v5",
  down: "M8 2.5v8m-3.5-3L8 11l3.5-3.5M3 13.5h10",
  fork: "M4.5 2.5v11M11.5 2.5v2c0 4-7 2.5-7 6.5",
  tool: "m3 4.5 3.5 3.5L3 11.5M8.5 12H13",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  pause: "M6 4.5v7m4-7v7",
  dash: "M4.5 8h7",
  theme: "M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11v11m2-10.5v10m2-8.5v7",
};
const MARKS = { done: "check", failed: "cross", waiting: "pause", skipped: "dash", stopped: "dash" };
const HUES = [272, 172, 62, 350, 235, 130, 310, 30, 205, 95];

export const hue = (index) => HUES[index % HUES.length];

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: ICONS[name] }));

export const agentName = (name, colour) => h("span.agent", { "--hue": colour, title: name }, name);

/** The state of a turn or a step, told by shape as well as by colour. */
export const mark = (state) =>
  h(
    "span.mark",
    { "data-state": state, role: "img", "aria-label": state, title: capital(state) },
    MARKS[state] && icon(MARKS[state]),
  );

export function stateBadge({ state, interrupted }) {
  const name = interrupted ? "interrupted" : words(state);
  return h("span.badge", { "data-state": name }, capital(name));
}

export const empty = (title, ...rest) => h("div.empty", h("h2", title), rest);

export const loading = () => h("p.loading", { role: "status" }, "Loading…");

export const problem = (message) =>
  message && h("p.callout", { role: "alert", "data-tone": "bad" }, capital(message));

export const callout = (tone, title, ...body) =>
  h("div.callout", { "data-tone": tone }, h("strong", title), body);

export const bullets = (lines) => lines.length > 0 && h("ul", lines.map((line) => h("li", line)));

/** Something a person sets off: it runs once at a time, and keeps its error to be shown. */
export class Action {
  busy = false;
  error = "";

  async take(work) {
    if (this.busy) return;
    Object.assign(this, { busy: true, error: "" });
    redraw();
    try {
      await work();
    } catch (error) {
      this.error = error.message;
    }
    this.busy = false;
    redraw();
  }

  /** A form's attributes. `work` gets its fields. Ctrl or ⌘ with Enter also sends it. */
  form(work) {
    return {
      onsubmit: (event) => {
        event.preventDefault();
        const fields = Object.fromEntries(new FormData(event.target, event.submitter));
        this.take(() => work(fields));
      },
      onkeydown: (event) => {
        if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
        event.currentTarget.querySelector("[type=submit]")?.click();
      },
    };
  }
}
