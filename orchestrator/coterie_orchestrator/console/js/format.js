// Figures, times and names as people read them.

import { serverNow } from "./session.js";

const whole = new Intl.NumberFormat("en");
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const SPANS = { day: 86_400, hour: 3600, minute: 60 };

export const number = (value) => whole.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const tokens = (usage) => usage.inputTokens + usage.outputTokens;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** `RUN_STATE_FAILED` is "failed", and `STOP_REASON_TURN_LIMIT` is "turn limit". */
export const words = (constant) => constant.split("_").slice(2).join(" ").toLowerCase();

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${Number(seconds.toFixed(1))} s`;
  const [minutes, rest] = [Math.floor(Math.round(seconds) / 60), Math.round(seconds) % 60];
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return rest ? `${minutes} min ${rest} s` : `${minutes} min`;
}

export function cost(usage) {
  if (!usage.cost) return usage.unpricedCalls ? "Unpriced" : "$0";
  const dollars = usage.cost < 0.1 ? usage.cost.toPrecision(2) : usage.cost.toFixed(2);
  return `${usage.unpricedCalls ? "≥ " : ""}$${dollars}`;
}

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function ago(time) {
  const seconds = (serverNow() - Date.parse(time)) / 1000;
  const [unit, span] = Object.entries(SPANS).find(([, span]) => seconds >= span) ?? [];
  return unit ? relative.format(-Math.floor(seconds / span), unit) : "just now";
}

export const formatModel = ({ model, fallbackNumber }) =>
  fallbackNumber ? `${model} (fallback ${fallbackNumber})` : model;
