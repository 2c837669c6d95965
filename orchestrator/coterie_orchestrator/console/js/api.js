// Calls to the HTTP API. Paths are relative, so that a proxy can serve it under any prefix.

import { redraw } from "./dom.js";
import { session, setToken } from "./session.js";

// Three missed heartbeats.
const SILENCE_MS = 30_000;
// The Date header counts whole seconds, so it can only tell of a larger difference.
const LEAST_SKEW_MS = 3000;

export class ApiError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export const get = async (path, signal) => (await send(path, { signal })).json();
export const post = async (path, body = {}) =>
  (await send(path, { method: "POST", body: JSON.stringify(body) })).json();
export const remove = (path) => send(path, { method: "DELETE" });

/** Yields `[name, data]` for each server-sent event. EventSource cannot send a token. */
export async function* serverEvents(path, signal) {
  const silence = new AbortController();
  const response = await send(path, { signal: AbortSignal.any([signal, silence.signal]) });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, name] = ["", "message"];
  while (true) {
    const timer = setTimeout(() => silence.abort(), SILENCE_MS);
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(timer);
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (!line) name = "message";
      else if (line.startsWith("event: ")) name = line.slice("event: ".length);
      else if (line.startsWith("data: ")) {
        const data = JSON.parse(line.slice("data: ".length));
        if (name === "error") throw refusal(data.error);
        yield [name, data];
      }
    }
  }
}

/** Calls `load` now and then until the signal aborts, and keeps its fault in `state.error`. */
export async function poll(state, signal, milliseconds, load) {
  while (!signal.aborted) {
    try {
      if (!document.hidden || !state.loaded) await load();
      Object.assign(state, { loaded: true, error: "" });
    } catch (error) {
      state.error = error.message;
    }
    redraw();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

async function send(path, options) {
  const headers = { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => null);
  options.signal?.throwIfAborted();
  session.offline = !response;
  if (!response) throw new ApiError({ code: 0, message: "The orchestrator does not answer." });
  const skew = Date.parse(response.headers.get("Date")) - Date.now();
  session.skewMs = Math.abs(skew) > LEAST_SKEW_MS ? skew : 0;
  if (response.ok) return response;
  // A proxy's errors are not JSON.
  const { error } = await response.json().catch(() => ({}));
  throw refusal(error ?? { code: response.status, message: `HTTP status ${response.status}` });
}

function refusal(error) {
  if (error.code === 401) setToken("", "That token is wrong, or has been revoked.");
  return new ApiError(error);
}
