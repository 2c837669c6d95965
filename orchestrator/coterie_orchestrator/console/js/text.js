// What models and tools wrote, as Markdown or as JSON. Only the tags named here can come of it.

import MarkdownIt from "../vendor/markdown-it.esm.min.mjs";
import { cached, h } from "./dom.js";
import { count } from "./format.js";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
const MOST_CHARACTERS = 200_000;
const MOST_DEPTH = 40;
const ONE_LINE_CHARACTERS = 44;
const TAGS = new Set("p blockquote ul ol li table thead tbody tr th td em strong s".split(" "));
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\]|\{\}|[{}[\],:]|[^\s{}[\],:"]+/g;
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

export const markdown = cached((text) => {
  if (text.length > MOST_CHARACTERS) return plain(text);
  return h("div.prose", { dir: "auto" }, build(parser.parse(text, {})));
});

/** JSON text is indented. Anything else is shown as it is. */
export const data = cached((text) => {
  if (text.length > MOST_CHARACTERS || !/^\s*[[{]/.test(text)) return plain(text);
  return parsed(text) === undefined ? plain(text) : h("pre", indent(text));
});

export function plain(text) {
  const rest = text.length - MOST_CHARACTERS;
  const more = rest > 0 && h("span.quiet", `\n… and ${count(rest, "more character")}`);
  return h("pre", text.slice(0, MOST_CHARACTERS), more);
}

export function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

function build(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) open.push({ token, children: [] });
    else if (token.nesting === 0) open.at(-1).children.push(leaf(token));
    else {
      const { token: opening, children } = open.pop();
      const bare = opening.hidden || open.length > MOST_DEPTH;
      for (const node of bare ? children : [branch(opening, children)].flat()) {
        open.at(-1).children.push(node);
      }
    }
  }
  return open[0].children;
}

function branch(token, children) {
  if (token.tag === "a") return link(token.attrGet("href"), children);
  // The page's own headings come first.
  if (token.type === "heading_open") return h(`h${Math.min(Number(token.tag[1]) + 2, 6)}`, children);
  if (!TAGS.has(token.tag)) return children;
  const attributes = {
    start: token.attrGet("start") ?? undefined,
    "--align": token.attrGet("style")?.split(":")[1],
  };
  return h(token.tag, attributes, children);
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "fence":
    case "code_block":
      return h("pre", token.info && h("span.caption", token.info), token.content);
    case "code_inline":
      return h("code", token.content);
    case "softbreak":
    case "hardbreak":
    case "hr":
      return h(token.tag);
    case "image":
      return link(token.attrGet("src"), `[image: ${token.content || "untitled"}]`);
    default:
      return token.content;
  }
}

function link(href, children) {
  if (!SAFE_LINK.test(href)) return children;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}

/** Works on the text, because parsing would round large integers and hide repeated keys. */
function indent(json) {
  const tokens = json.match(JSON_TOKEN);
  let depth = 0;
  let oneLineUntil = -1;
  const line = (change) => `\n${"  ".repeat(Math.min((depth += change), MOST_DEPTH))}`;
  return tokens.map((token, index) => {
    if (opens(token)) oneLineUntil = shortEnd(tokens, index);
    const breaks = index > oneLineUntil;
    if (opens(token)) return breaks ? token + line(1) : token;
    if (closes(token)) return breaks ? line(-1) + token : token;
    if (token === ",") return breaks ? token + line(0) : ", ";
    if (token === ":") return ": ";
    if (token[0] !== '"') return token;
    const shown = JSON.stringify(JSON.parse(token)).replace(REORDERING, escaped);
    return tokens[index + 1] === ":" ? h("span.key", shown) : shown;
  });
}

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** Where the list or object that opens at `start` closes, if it is flat and fits on a line. */
function shortEnd(tokens, start) {
  for (let index = start + 1, length = 0; length < ONE_LINE_CHARACTERS; index++) {
    if (opens(tokens[index])) break;
    if (closes(tokens[index])) return index;
    length += tokens[index].length;
  }
  return -1;
}

const escaped = (character) => `\\u${character.charCodeAt(0).toString(16)}`;
