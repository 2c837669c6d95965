// What a run's events add up to, for showing. engine/run_projection.py does the same for running.

import { formatModel } from "../format.js";
import { hue } from "../parts.js";
import { serverNow } from "../session.js";
import { parsed } from "../text.js";

const USAGE = [
  ...["turns", "modelCalls", "cost", "unpricedCalls", "lostCalls"],
  ...["inputTokens", "outputTokens", "cachedTokens", "cacheWriteTokens", "reasoningTokens"],
];
const GAP = " … ";
const noUsage = () => Object.fromEntries(USAGE.map((name) => [name, 0]));

export class RunRecord {
  /** The orchestrator's own view, for what events do not tell. */
  run = null;
  state = "RUN_STATE_RUNNING";
  started = null;
  ended = null;
  limits = null;
  last = { number: 0 };
  resumedAt = 0;
  turns = new Map();
  notes = new Map();
  questions = new Map();
  usage = noUsage();
  agents = new Map();
  /** A new question on a turn or a sign-off replaces the previous one. */
  latestQuestions = new Map();
  #toolFiles = new Map();
  #listeningSince = 0;

  get isRunning() {
    return this.state === "RUN_STATE_RUNNING" && !this.run.interrupted;
  }

  /** Running time until now. */
  get seconds() {
    const since = this.isRunning ? (serverNow() - Date.parse(this.last.time)) / 1000 : 0;
    return this.last.runningSeconds + Math.max(since, 0);
  }

  get files() {
    const delivered = (this.ended?.files ?? []).map((file) => [file.name, file]);
    return [...new Map([...this.#toolFiles, ...delivered]).values()];
  }

  get openQuestions() {
    return this.ended ? [] : [...this.latestQuestions.values()].filter((question) => !question.answer);
  }

  note(key, kind) {
    return this.notes.get(`${kind} ${key}`)?.content;
  }

  hueOf(agent) {
    return this.agents.get(agent)?.hue;
  }

  stateOf(turn) {
    if (!turn) return this.ended ? "skipped" : "pending";
    if (turn.reply) return "done";
    if (turn.failure) return "failed";
    if (turn.question && !this.ended) return "waiting";
    return this.isRunning ? "running" : "stopped";
  }

  /** Live text is not stored, so some may have passed while nobody listened. */
  listenAgain() {
    this.#listeningSince = serverNow();
    for (const turn of this.turns.values()) turn.hasGap = true;
  }

  apply(event) {
    const turn = this.turns.get(event.turn);
    if (event.delta) {
      if (turn) turn.live += (turn.hasGap ? GAP : "") + event.delta.text;
      if (turn) turn.hasGap = false;
      return;
    }
    this.last = event;
    if (event.number > this.run.lastEvent) this.run.interrupted = false;
    const kind = Object.keys(event).find((name) => typeof event[name] === "object");
    this[kind]?.(event[kind], turn, event);
    const touched = this.turns.get(event.turn);
    if (touched && kind !== "noted" && !touched.end) {
      const hasGap = Date.parse(event.time) < this.#listeningSince;
      Object.assign(touched, { live: "", hasGap, lastEvent: event.number, latest: event.runningSeconds });
      touched.end = Boolean(touched.reply || touched.failure);
    }
  }

  runStarted(started) {
    Object.assign(this, { started, limits: started.limits });
    for (const name of Object.keys(JSON.parse(started.teamJson).agents)) this.#addAgent(name);
  }

  runWaiting() {
    this.state = "RUN_STATE_WAITING";
  }

  runResumed({ retriedTurns, limits }, _, event) {
    this.limits = limits ?? this.limits;
    Object.assign(this, { state: "RUN_STATE_RUNNING", ended: null, resumedAt: event.number });
    for (const turn of retriedTurns.map((key) => this.turns.get(key)).filter(Boolean)) {
      if (turn.failure) turn.steps.push({ retried: turn.failure });
      Object.assign(turn, { failure: null, end: false });
    }
  }

  runEnded(ended) {
    Object.assign(this, { state: ended.state, ended });
  }

  turnStarted({ agent, usesModel }, _, { turn: key, number, runningSeconds: began }) {
    // A fork's team may have lost an agent that the copied events name.
    this.#addAgent(agent);
    const copied = number <= this.started.forkedAt;
    const turn = { key, agent, began, copied, firstEvent: number, steps: [], usage: noUsage() };
    this.turns.set(key, turn);
    this.#charge(turn, { usage: { ...noUsage(), turns: Number(usesModel) } });
  }

  turnChanged({ agent }, turn) {
    if (!turn) return;
    turn.steps.push({ changed: true });
    if (!agent || turn.reply) return;
    this.#addAgent(agent);
    turn.agent = agent;
  }

  modelReplied({ text, rejection, toolCalls, call }, turn) {
    this.#setModel(turn, call);
    if (text || rejection) turn.steps.push({ text, rejection });
    for (const each of toolCalls) turn.steps.push({ call: each });
    this.#charge(turn, call);
  }

  modelFailed(failure, turn) {
    turn.steps.push({ modelFailure: failure });
    this.#charge(turn, failure.call);
  }

  toolStarted(call, turn) {
    this.#stepOf(turn, call).started = true;
  }

  toolRevoked({ callId }, turn) {
    const step = turn.steps.findLast((each) => each.call?.id === callId);
    turn.steps.push({ revoked: step?.call.name ?? callId });
  }

  toolFinished(result, turn) {
    this.#stepOf(turn, { id: result.callId, name: result.name, arguments: "" }).result = result;
    for (const file of result.files) this.#toolFiles.set(file.name, file);
  }

  historyShortened(shortened, turn) {
    turn.steps.push({ shortened });
  }

  turnRetried(failure, turn) {
    turn.steps.push({ retried: failure });
    this.#charge(turn, failure.call);
  }

  turnFinished(reply, turn) {
    turn.reply = reply;
    this.#setModel(turn, reply.call);
    this.#charge(turn, reply.call);
  }

  turnFailed(failure, turn) {
    turn.failure = failure;
    if (failure.call?.model) turn.model = formatModel(failure.call);
    this.#charge(turn, failure.call);
  }

  noted({ kind, json }, _, { turn: key, number }) {
    this.notes.set(`${kind} ${key}`, { key, kind, number, json, content: parsed(json) });
  }

  asked(question, turn, event) {
    this.questions.set(question.id, Object.assign(question, { key: event.turn }));
    this.latestQuestions.delete(event.turn);
    this.latestQuestions.set(event.turn, question);
    if (!turn) return;
    turn.question = question;
    // An earlier answer about this call no longer applies.
    if (question.call) this.#stepOf(turn, question.call).answer = null;
  }

  answered(answer) {
    const question = Object.assign(this.questions.get(answer.questionId), { answer });
    const turn = this.turns.get(question.key);
    this.state = "RUN_STATE_RUNNING";
    if (!turn) return;
    turn.question = null;
    const step = Object.assign(this.#stepOf(turn, question.call), { answer });
    // An edit outlasts later questions about its call.
    if (answer.arguments) step.edit = answer;
  }

  #addAgent(name) {
    if (!this.agents.has(name)) this.agents.set(name, { hue: hue(this.agents.size), usage: noUsage() });
  }

  #stepOf(turn, call) {
    const step = turn.steps.findLast((each) => each.call?.id === call.id);
    return step ?? turn.steps[turn.steps.push({ call }) - 1];
  }

  #setModel(turn, call) {
    if (!call?.model) return;
    const model = formatModel(call);
    // A turn's replies can come from different models, so each change is a step.
    if (model !== turn.model && (call.fallbackNumber || turn.usedFallback)) turn.steps.push({ model });
    Object.assign(turn, { model, usedFallback: call.fallbackNumber > 0 });
  }

  #charge(turn, call) {
    if (!call?.usage) return;
    const isCopy = this.last.number <= this.started.forkedAt;
    const accounts = [turn.usage, ...(isCopy ? [] : [this.usage, this.agents.get(turn.agent).usage])];
    for (const usage of accounts) for (const name of USAGE) usage[name] += call.usage[name];
  }
}
