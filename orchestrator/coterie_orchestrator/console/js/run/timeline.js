// A lane for each agent, on an axis of running time.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { agentName } from "../parts.js";

const MOST_ROWS = 5;
// A turn that ends within this part of the axis after the last one drawn would lie under it.
const FINEST = 1 / 400;
const LIVE_SECONDS = 2;

export function timeline(scene) {
  const { record } = scene;
  const now = record.seconds;
  const step = tickStep(record.ended ? now : Math.max(now, LIVE_SECONDS));
  // While the run goes on, the axis grows a whole tick at a time, so that bars mostly hold still.
  const span = record.ended ? now || step : Math.max(Math.floor(now / step + 1) * step, LIVE_SECONDS);
  const at = (seconds) => `${((100 * seconds) / span).toFixed(2)}%`;
  const shown = [...record.turns.values()].filter((turn) => !(turn.copied && turn.end && !turn.latest));
  const byAgent = Map.groupBy(shown, (turn) => turn.agent);

  function lane([agent, { hue }]) {
    const rows = [];
    const bars = [];
    for (const turn of byAgent.get(agent) ?? []) {
      const state = record.stateOf(turn);
      const end = turn.end || state === "waiting" ? turn.latest : now;
      let row = rows.findIndex((each) => each.end <= turn.began);
      if (row < 0 && rows.length < MOST_ROWS) row = rows.push({ end, drawn: -Infinity }) - 1;
      if (row < 0) row = turn.firstEvent % MOST_ROWS;
      rows[row].end = Math.max(rows[row].end, end);
      const isHidden = Math.abs(end - rows[row].drawn) < span * FINEST && state === "done";
      if (isHidden && turn !== scene.turn) continue;
      rows[row].drawn = end;
      const title = `${turn.key} · ${state} · ${duration(end - turn.began)}`;
      bars.push(
        h("button.bar", {
          key: turn.key,
          title,
          tabindex: -1,
          "data-state": state,
          "aria-current": turn === scene.turn,
          "--from": at(turn.began),
          "--length": at(end - turn.began),
          "--row": row,
          onclick: () => scene.select(turn),
        }),
      );
    }
    const track = h("div.track", { "--rows": rows.length || 1 }, bars);
    return h("div.lane", { "--hue": hue }, agentName(agent, hue), track);
  }

  const label = span > 60 && step < 60 ? minutesAndSeconds : duration;
  const ticks = Array.from({ length: Math.floor(span / step + 1e-6) + 1 }, (_, index) =>
    h("span", { "--from": at(index * step) }, index ? label(index * step) : "0"),
  );
  return h(
    "section.card.timeline",
    { "aria-label": "Timeline", "--tick": at(step) },
    h("div.lanes", [...record.agents].map(lane)),
    h("div.lane", h("span"), h("div.axis", { "aria-hidden": true }, ticks)),
  );
}

const minutesAndSeconds = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;

/** A round length of time that cuts the span into at most eight parts. */
function tickStep(span) {
  const least = Math.max(span / 8, 0.001);
  const unit = [3600, 60].find((seconds) => least > seconds / 2) ?? 1;
  const power = 10 ** Math.floor(Math.log10(least / unit));
  return [1, 2, 5, 10].map((factor) => factor * power * unit).find((step) => step >= least);
}
