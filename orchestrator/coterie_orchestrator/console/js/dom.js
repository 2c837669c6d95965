// Views are functions from state to a tree of `h` nodes. `redraw` brings the page in line with
// the tree and keeps the elements that stay, along with their focus, scroll and typed text.
// Text only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const SHORTEST_PAUSE_MS = 16;
const drawnFrom = new WeakMap();
const caches = [];
let draw = () => {};
let scheduled = false;
let restUntil = 0;

/** `h("a.button.primary", {href}, "Text")`. The attributes may be left out. */
export function h(selector, ...children) {
  const given = children[0];
  const hasAttributes = given?.constructor === Object && !("selector" in given);
  const attributes = hasAttributes ? children.shift() : {};
  return { selector, attributes, children: children.flat(Infinity) };
}

export function mount(root, view) {
  draw = () => {
    const began = performance.now();
    patchChildren(root, view());
    for (const cache of caches) [cache.older, cache.newer] = [cache.newer, new Map()];
    // However large a run is, drawing it takes at most a quarter of the time.
    restUntil = performance.now() + 3 * (performance.now() - began);
  };
  redraw();
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  const pause = Math.max(SHORTEST_PAUSE_MS, restUntil - performance.now());
  setTimeout(() => {
    scheduled = false;
    draw();
  }, pause);
}

/** Remembers a view of a text for as long as each drawing uses it. */
export function cached(view) {
  const cache = { older: new Map(), newer: new Map() };
  caches.push(cache);
  return (text) => {
    const tree = cache.newer.get(text) ?? cache.older.get(text) ?? view(text);
    cache.newer.set(text, tree);
    return tree;
  };
}

function patchChildren(parent, children) {
  const keyOf = (node) => drawnFrom.get(node)?.attributes.key;
  const wanted = new Set(children.map((child) => child?.attributes?.key));
  const keyed = new Map();
  for (const node of [...parent.childNodes]) {
    const key = keyOf(node);
    if (key !== undefined) wanted.has(key) ? keyed.set(key, node) : node.remove();
  }
  let next = parent.firstChild;
  for (const child of children) {
    const key = child?.attributes?.key;
    const unkeyed = next && keyOf(next) === undefined ? next : undefined;
    const old = key === undefined ? unkeyed : keyed.get(key);
    const node = patch(old, child, parent);
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (old?.parentNode && old !== node) old.replaceWith(node);
    if (node !== old && child?.attributes?.autofocus) queueMicrotask(() => node.focus());
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function patch(node, tree, parent) {
  if (!tree?.selector) {
    // What is absent keeps its place as empty text, so that its siblings keep theirs.
    const text = tree === 0 ? "0" : String(tree || "");
    if (!(node instanceof Text)) return new Text(text);
    if (node.data !== text) node.data = text;
    return node;
  }
  let before = node && drawnFrom.get(node);
  if (before === tree) return node;
  if (before?.selector !== tree.selector) [node, before] = [create(tree.selector, parent), null];
  const old = before?.attributes ?? {};
  for (const name in { ...old, ...tree.attributes }) {
    if (old[name] !== tree.attributes[name]) assign(node, name, tree.attributes[name]);
  }
  drawnFrom.set(node, tree);
  patchChildren(node, tree.children);
  return node;
}

function create(selector, parent) {
  const [tag, ...classes] = selector.split(".");
  const inSvg = tag === "svg" || parent.namespaceURI === SVG;
  const element = inSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  return element;
}

function assign(element, name, value) {
  if (name === "key" || name === "autofocus") return;
  if (name.startsWith("on")) element[name] = value;
  else if (name.startsWith("--")) element.style.setProperty(name, value ?? null);
  else if (value === false || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value);
}
