// What one session said and did, as a fold over its events. An entry's version counts its changes.

import { duration } from "./format.js";

/** The events that are one line each: its tone and its words. */
const NOTES = {
  session_started: (event) => event.epoch > 1 && ["plain", `Resumed on ${event.node}`],
  session_waiting: () => ["plain", "Waiting, with no slot held"],
  sandbox_started: (event) => ["plain", event.warm ? "Took a warm sandbox" : "Started a sandbox"],
  sandbox_gone: (event) => ["warn", `The sandbox is gone: ${event.reason}`],
  kernel_restarted: (event) => ["warn", `The kernel restarted: ${event.reason}`],
  kernel_ready: (event) => event.notice && ["warn", event.notice],
  model_failed: (event) => ["bad", `The model call failed: ${event.error}`],
  step_interrupted: () => ["warn", "The turn was interrupted"],
  artifact_refused: (event) => ["warn", `The artifact ${event.path} was refused: ${event.reason}`],
  goal_set: (event) => ["plain", `Goal: ${event.objective}`],
  goal_ended: (event) => ["plain", `The goal is ${event.outcome}. ${event.reason ?? ""}`],
  heartbeat_set: ({ instruction, every }) => [
    "plain",
    instruction
      ? `Heartbeat every ${duration(every)}: ${instruction}`
      : "The heartbeat is cancelled",
  ],
};

function change(entry, fields) {
  if (entry) Object.assign(entry, fields).version++;
}

export class Transcript {
  entries = [];
  /** Counts the changes to any entry. */
  version = 0;
  cellsEnded = 0;
  /** The reply that the model has yet to finish. */
  #draft = null;
  #cells = new Map();
  #requests = new Map();
  #mail = new Map();

  apply(event) {
    this.version++;
    const note = NOTES[event.type]?.(event);
    if (
      ["model_called", "model_replied", "model_failed", "step_interrupted", "session_ended"]
        .includes(event.type)
    ) {
      this.#dropDraft();
    }
    if (note) this.#add("note", event, { tone: note[0], text: note[1] });
    for (const seq of event.read ?? []) {
      change(this.#mail.get(seq), { isRead: true, told: event.text });
    }
    this.#applyToConversation(event);
    this.#applyToCells(event);
  }

  #applyToConversation(event) {
    switch (event.type) {
      case "prompt_frozen":
        return this.#add("task", event);
      case "model_called":
        return (this.#draft = this.#add("draft", event, { text: "" }));
      case "model_text":
        return change(this.#draft, { text: this.#draft?.text + event.text });
      case "model_replied":
        return this.#add("reply", event, { message: { ...event.message, native: null } });
      case "mail_received":
        return this.#mail.set(event.seq, this.#add("mail", event));
      case "told":
        return event.cause !== "mail" && this.#add("told", event);
      case "compacted":
        return this.#add("compacted", event);
      case "finding_added":
        return this.#add("finding", event);
      case "session_ended":
        for (const cell of this.#cells.values()) change(cell, { result: { status: "unknown" } });
        this.#cells.clear();
        return this.#add("end", event);
    }
  }

  #applyToCells(event) {
    const cell = this.#cells.get(event.cell);
    switch (event.type) {
      case "cell_started":
        return this.#cells.set(event.cell, this.#add("cell", event, { requests: [] }));
      case "cell_ended":
        this.cellsEnded++;
        this.#cells.delete(event.cell);
        return change(cell, { result: event.result, ended: event.time });
      case "request_made": {
        const request = cell ? { ...event, version: 0, within: cell } : this.#add("request", event);
        cell?.requests.push(request);
        this.#requests.set(event.request, request);
        return change(cell);
      }
      case "request_settled": {
        const request = this.#requests.get(event.request);
        change(request, { settled: event });
        return change(request?.within);
      }
    }
  }

  #add(kind, event, fields) {
    const entry = { ...event, ...fields, kind, version: 0 };
    this.entries.push(entry);
    return entry;
  }

  #dropDraft() {
    if (this.#draft) this.entries.splice(this.entries.lastIndexOf(this.#draft), 1);
    this.#draft = null;
  }
}
