// Keeps a record in step with its run, through waits, lost connections and reloads.

import { ApiError, get, serverEvents } from "../api.js";
import { redraw } from "../dom.js";
import { getReachedLimit } from "./budget.js";
import { RunRecord } from "./record.js";

const RETRY_MS = 1000;
// Someone else may answer or resume. Asking now and then holds none of a browser's six connections.
const IDLE_MS = 2000;
const CLOCK_MS = 100;
const FINAL = ["RUN_STATE_SUCCEEDED", "RUN_STATE_ESCALATED", "RUN_STATE_CANCELLED"];
const LIVE_TEXT = "coterie.live";

export class Follower {
  record = new RunRecord();
  /** Whether the events that were stored when the page opened have come. */
  ready = false;
  error = null;
  wake = () => {};

  constructor(id, signal) {
    this.id = id;
    const clock = setInterval(() => this.ready && this.record.isRunning && redraw(), CLOCK_MS);
    signal.addEventListener("abort", () => clearInterval(clock));
    addEventListener("pagehide", () => this.#saveLiveText(), { signal });
    document.addEventListener("visibilitychange", () => this.wake(), { signal });
    this.#follow(signal);
  }

  async #follow(signal) {
    while (!signal.aborted && this.error?.code !== 404) {
      let woken;
      const waking = new Promise((resolve) => (woken = this.wake = resolve));
      let rested = false;
      try {
        rested = await this.#listen(signal);
        this.error = null;
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof ApiError)) reportError(error);
        this.error = error;
      }
      redraw();
      const { run } = this.record;
      if (rested && FINAL.includes(run.state) && !getReachedLimit(run)) return;
      if (!(rested && document.hidden)) setTimeout(woken, rested ? IDLE_MS : RETRY_MS);
      await waking;
    }
  }

  /** Gives true when the run has come to rest, and false when the stream broke. */
  async #listen(signal) {
    const { record, id } = this;
    record.run ??= await get(`runs/${id}`, signal);
    record.listenAgain();
    const path = `runs/${id}/events?deltas=true&after=${record.last.number}`;
    for await (const [name, message] of serverEvents(path, signal)) {
      this.error = null;
      if (name === "run") {
        record.run = message;
        return true;
      }
      record.apply(message);
      if (!this.ready && record.last.number >= record.run.lastEvent) {
        this.ready = true;
        this.#restoreLiveText();
      }
      redraw();
    }
    return false;
  }

  #saveLiveText() {
    const speaking = [...this.record.turns.values()].filter((turn) => turn.live);
    const texts = speaking.map(({ key, lastEvent, live }) => ({ id: this.id, key, lastEvent, live }));
    sessionStorage.setItem(LIVE_TEXT, JSON.stringify(texts));
  }

  #restoreLiveText() {
    for (const { id, key, lastEvent, live } of JSON.parse(sessionStorage.getItem(LIVE_TEXT)) ?? []) {
      const turn = this.record.turns.get(key);
      if (id === this.id && turn?.lastEvent === lastEvent) turn.live = live;
    }
  }
}
