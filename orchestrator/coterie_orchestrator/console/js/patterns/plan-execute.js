// Each iteration's plan, its steps as they run, and the verdict.

import { turnRow } from "../run/turns.js";
import { byStage, signOff, stage, stageName, verdict } from "./stages.js";

export function planExecute(scene) {
  const { record } = scene;
  return byStage(record).map(([prefix]) => {
    const row = (name, options) => turnRow(scene, record.turns.get(`${prefix}/${name}`), options);
    const step = ({ executor, task, needs }, index) =>
      row(`step-${index + 1}`, {
        agent: executor,
        title: `${index + 1}. ${task}`,
        note: needs.length > 0 && `after ${needs.join(", ")}`,
      });
    return stage(
      stageName(prefix),
      row("plan", { title: "Plans the steps", gist: "" }),
      signOff(record, `${prefix}/sign-off`),
      record.note(`${prefix}/plan`, "plan")?.steps.map(step),
      row("review", { title: "Reviews the results", gist: "" }),
      verdict(record.note(`${prefix}/review`, "verdict")),
    );
  });
}
