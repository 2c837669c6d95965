// What each participant said, round by round.

import { h } from "../dom.js";
import { agentName } from "../parts.js";
import { speech } from "../run/inspector.js";
import { byStage, stage, stageName } from "./stages.js";

export function discussion(scene) {
  const { record } = scene;
  const said = (turn) => {
    const hue = record.hueOf(turn.agent);
    const button = { title: "Show this turn", onclick: () => scene.select(turn) };
    return h(
      "article.speech",
      { "--hue": hue },
      h("button.ghost", button, agentName(turn.agent, hue)),
      speech(record, turn),
    );
  };
  // Once it is written, the summary stands above as the answer.
  const rounds = byStage(record).filter(([key]) => key !== "summary" || !record.ended?.answer);
  return rounds.map(([key, turns]) => stage(stageName(key), turns.map(said)));
}
