// The frame around every page, and which page is shown.

import { h, mount, redraw } from "./dom.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { signInPage } from "./pages/sign-in.js";
import { startPage } from "./pages/start.js";
import { empty, icon } from "./parts.js";
import { here } from "./places.js";
import { session, setToken, signIn } from "./session.js";

const PLACES = { "/": "New run", "/runs": "Runs" };
const lostPage = {
  title: () => "Not found",
  view: () => empty("There is no such page", h("a.button", { href: "#/" }, "Start a run")),
};

let page;
let visit = 0;
let leaving = new AbortController();

function arrive() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) {
    history.replaceState(null, "", "#/");
    return signIn(token);
  }
  leaving.abort();
  leaving = new AbortController();
  page = pageAt(here().path, leaving.signal);
  visit += 1;
  scrollTo(0, 0);
  redraw();
}

/** A page has `title()`, `view()` and perhaps `keys`. Its work ends when the signal aborts. */
function pageAt(path, signal) {
  if (!session.token) return signInPage();
  if (path === "/") return startPage(signal);
  if (path === "/runs") return runsPage(signal);
  const id = path.match(/^\/runs\/(\w+)$/)?.[1];
  return id ? runPage(id, signal) : lostPage;
}

function view() {
  document.title = `${page.title()} · Coterie`;
  const notice = session.offline && session.token && "Connection lost. Trying again…";
  return [
    topBar(),
    h("div.notice", { role: "status" }, notice && h("span", notice)),
    h("main", { key: visit }, page.view()),
  ];
}

function topBar() {
  const places = Object.entries(PLACES).map(([path, name]) =>
    h("a", { href: `#${path}`, "aria-current": here().path === path && "page" }, name),
  );
  const theme = { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark" };
  return h(
    "header.top",
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "Coterie"),
    h("nav", session.token && places),
    h("a.button.ghost.wide-only", { href: "docs" }, "API"),
    h("button.ghost.square", theme, icon("theme")),
    session.token && h("button.ghost", { onclick: () => setToken("") }, "Sign out"),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = other === system ? "" : other;
  localStorage.setItem("coterie.theme", dataset.theme);
}

function onKey(event) {
  const isTyping = event.target.matches("input:not([type=radio]), textarea, select");
  if (isTyping && event.key === "Escape" && !event.isComposing) event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const go = (hash) => () => (location.hash = hash);
  const act = { n: go("#/"), r: go("#/runs"), ...page.keys }[event.key];
  if (!act) return;
  event.preventDefault();
  act();
}

addEventListener("hashchange", arrive);
addEventListener("tokenchange", arrive);
addEventListener("keydown", onKey);
arrive();
mount(document.getElementById("app"), view);
