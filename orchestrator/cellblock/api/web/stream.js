// A job's events: the past in pages, then server-sent events, resumed from the cursor.

import { Away, load, patiently, Problem, reaching, request, visible } from "./api.js";

const PAGE = 2500;
// The server speaks every 5 seconds, so this much silence is a dead connection.
const SILENT_SECONDS = 20;

/** Give `take` each event once, in order and in batches, up to the job's end. */
export async function follow(job, live, signal, take) {
  let cursor = 0;
  const advance = (events) => {
    if (!events.length) return;
    cursor = events.at(-1).seq;
    take(events);
  };
  for (let full = true; full;) {
    const page = await load(`jobs/${job}/events?after=${cursor}&limit=${PAGE}`, signal);
    advance(page.events);
    if (page.ended) return;
    full = page.events.length === PAGE;
  }
  if (!live) return;
  const attempt = (reached) =>
    listen(`jobs/${job}/stream?after=${cursor}`, signal, advance, reached);
  do await visible(); while (!(await patiently(signal, attempt)));
}

/** True at the job's end. False if the tab was hidden: a browser has only six connections a host. */
async function listen(path, signal, advance, reached) {
  const stop = new AbortController();
  const either = AbortSignal.any([signal, stop.signal]);
  const watchdog = () => setTimeout(() => stop.abort(), SILENT_SECONDS * 1000);
  let timer = watchdog();
  document.addEventListener("visibilitychange", () => stop.abort("tab"), { signal: either });
  try {
    for await (const frames of batches(await request(path, { signal: either }))) {
      clearTimeout(timer);
      timer = watchdog();
      advance(frames.filter((frame) => frame.id).map((frame) => JSON.parse(frame.data)));
      const last = frames.find((frame) => frame.event);
      if (last?.event === "end") return true;
      if (last?.event === "error") throw problemOf(JSON.parse(last.data));
      reached();
    }
    throw new Away();
  } catch (error) {
    if (stop.signal.reason === "tab") return false;
    throw error;
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
}

/** A revoked token is tried once more, and the 401 then leads to the sign-in page. */
function problemOf({ kind, error }) {
  return ["fleet", "store", "unauthorized"].includes(kind) ? new Away(error) : new Problem(error);
}

/** The frames that each chunk completes. Every field of ours is one line. */
async function* batches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let frame = {};
  let partial = "";
  for (;;) {
    const { value, done } = await reaching(reader.read());
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    const frames = [];
    for (const line of lines) {
      const colon = line.indexOf(": ");
      if (colon > 0) frame[line.slice(0, colon)] = line.slice(colon + 2);
      if (line) continue;
      frames.push(frame);
      frame = {};
    }
    yield frames;
  }
}
