// The requirements, and then each cycle's files, test results and verdict.

import { h } from "../dom.js";
import { callout } from "../parts.js";
import { turnRow } from "../run/turns.js";
import { markdown, plain } from "../text.js";
import { byStage, signOff, stage, stageName, verdict } from "./stages.js";

const TESTS = {
  passed: ["good", "Tests passed"],
  failed: ["bad", "Tests failed"],
  untested: ["plain", "Untested"],
};

export function reviewLoop(scene) {
  return byStage(scene.record).map(([key]) =>
    stage(stageName(key), key.startsWith("cycle-") ? cycle(scene, key) : requirements(scene, key)),
  );
}

function requirements(scene, key) {
  const { record } = scene;
  const text = record.note(key, "requirements")?.text;
  return [
    turnRow(scene, record.turns.get(key), { title: "Writes the requirements", gist: "" }),
    text && h("div.inset.excerpt", { tabindex: 0 }, markdown(text)),
    signOff(record, key),
  ];
}

function cycle(scene, prefix) {
  const { record } = scene;
  const row = (name, title) => turnRow(scene, record.turns.get(`${prefix}/${name}`), { title, gist: "" });
  const names = record.note(`${prefix}/build`, "files")?.names ?? [];
  const tests = record.note(`${prefix}/test`, "tests");
  const output = tests?.output && h("details", h("summary", "Output"), plain(tests.output));
  return [
    row("build", "Builds"),
    names.length > 0 && h("div.inset.chips", names.map((name) => h("code.chip", name))),
    row("test", "Runs the tests"),
    tests && callout(...TESTS[tests.status], h("p", tests.summary), output),
    row("review", "Reviews"),
    verdict(record.note(`${prefix}/review`, "verdict")),
  ];
}
