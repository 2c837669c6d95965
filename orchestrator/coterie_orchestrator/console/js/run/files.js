// A run's files, which come with its events: pictures, previews and downloads.

import { cached, h } from "../dom.js";
import { size } from "../format.js";
import { empty, icon } from "../parts.js";
import { choose, chosen } from "../places.js";
import { markdown, plain } from "../text.js";

const PICTURE = /^image\/(svg\+xml|png|jpeg|gif|webp)$/;
const MOST_PICTURES = 6;
const KEEP_URL_MS = 60_000;

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const sizeOf = ({ content }) => (content.length / 4) * 3 - content.slice(-2).split("=").length + 1;
const pictures = new WeakMap();

const textOf = cached((base64) => {
  const text = new TextDecoder().decode(bytesOf(base64));
  return /[\0\ufffd]/.test(text) ? "" : text;
});

export function gallery(files) {
  const shown = files.filter((file) => PICTURE.test(file.mediaType)).slice(0, MOST_PICTURES);
  return shown.length > 0 && h("div.gallery", shown.map(picture));
}

export function filesView({ record }) {
  const { files } = record;
  if (!files.length) return empty("No files", h("p", "Files that the team makes appear here."));
  return h("div.rows", files.map(fileRow));
}

function fileRow(file) {
  const isOpen = chosen("file") === file.name;
  const toggle = () => choose("file", isOpen ? "" : file.name);
  const label = `Download ${file.name}`;
  return h(
    "div.file",
    { key: file.name },
    h(
      "div.heading",
      h(
        "button.row",
        { "aria-expanded": String(isOpen), onclick: toggle },
        icon("file"),
        h("code", file.name),
        h("span.figure", size(sizeOf(file))),
      ),
      h("button.ghost.square", { title: label, "aria-label": label, onclick: () => save(file) }, icon("down")),
    ),
    isOpen && h("div.preview", preview(file)),
  );
}

function preview(file) {
  if (PICTURE.test(file.mediaType)) return h("div.gallery", picture(file));
  const text = textOf(file.content);
  if (!text) return h("p.quiet", "There is no text to show.");
  return /\.md$/i.test(file.name) ? markdown(text) : plain(text);
}

/** An SVG in an <img> runs no script and loads nothing, and a data URL has no origin to abuse. */
function picture(file) {
  if (!pictures.has(file)) {
    const src = `data:${file.mediaType};base64,${file.content}`;
    pictures.set(file, h("img", { src, alt: file.name }));
  }
  return pictures.get(file);
}

function save(file) {
  // A blob has this page's origin, so it must not have a type that a browser would show.
  const blob = new Blob([bytesOf(file.content)], { type: "application/octet-stream" });
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(blob), download: file.name.split("/").at(-1) });
  link.click();
  setTimeout(URL.revokeObjectURL, KEEP_URL_MS, link.href);
}
