// What each agent has spent, and the run against its limits.

import { h } from "../dom.js";
import { cost, count, duration, number, tokens } from "../format.js";
import { agentName } from "../parts.js";

export function usageView({ record }) {
  const { lostCalls } = record.usage;
  const agents = [...record.agents];
  const most = Math.max(1, ...agents.map(([, { usage }]) => tokens(usage)));
  const row = (name, usage, chart) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      h("td.chart.wide-only", chart),
      [usage.modelCalls, usage.inputTokens, usage.outputTokens].map((value) => h("td", number(value))),
      h("td", cost(usage)),
    );
  const agentRow = ([name, { hue, usage }]) => {
    const parts = [usage.inputTokens, usage.outputTokens].map((value) => share(value, most));
    return row(agentName(name, hue), usage, h("div.shares", { "--hue": hue }, parts));
  };
  const columns = ["Calls", "Tokens in", "Tokens out", "Cost"].map((name) => h("th", name));
  return h(
    "div.stack",
    h(
      "table.usage",
      h("thead", h("tr", h("th", "Agent"), h("td.wide-only"), columns)),
      h("tbody", agents.map(agentRow)),
      h("tfoot", row("Total", record.usage)),
    ),
    lostCalls > 0 && h("p.quiet", `Usage includes an estimate for ${count(lostCalls, "lost model call")}.`),
    h("h3.label", "Limits"),
    h("div.limits", limitMeters(record)),
  );
}

const share = (value, whole) => h("span", { "--length": `${Math.min((100 * value) / whole, 100)}%` });

function limitMeters({ limits, usage, seconds }) {
  const dollars = (amount) => cost({ cost: amount });
  return [
    ["Time", seconds, limits.seconds, duration],
    ["Model turns", usage.turns, limits.turns, number],
    ["Tokens", tokens(usage), limits.tokens, number],
    ["Cost", usage.cost, limits.cost, dollars],
  ]
    .filter(([, , limit]) => limit > 0)
    .map(([name, spent, limit, shown]) =>
      h(
        "div",
        h("div.heading", name, h("span.figure", `${shown(spent)} of ${shown(limit)}`)),
        h("div.meter", share(spent, limit)),
      ),
    );
}
