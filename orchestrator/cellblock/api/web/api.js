// Calls to the HTTP API, and what to do while it does not answer.

import { h } from "./dom.js";
import { token } from "./token.js";

const NO_ANSWER = "The server does not answer.";
const PASSING = [429, 502, 503, 504];
const ANSWER_SECONDS = 30;

/** Says `refused` when the token is, and `away` with a reason, or null once the server is back. */
export const server = new EventTarget();
const announce = (name, detail) => server.dispatchEvent(new CustomEvent(name, { detail }));

/** The server's refusal, in its words. */
export class Problem extends Error {}
/** A problem that trying again may end. */
export class Away extends Problem {
  constructor(message = NO_ANSWER) {
    super(message);
  }
}

/** A network error, while connecting or reading, becomes `Away`. */
export const reaching = (promise) => promise.catch(() => Promise.reject(new Away()));

export async function request(path, options = {}) {
  const secret = token();
  const headers = { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" };
  const response = await reaching(fetch(`v1/${path}`, { ...options, headers }));
  if (response.ok) return response;
  if (response.status === 401 && secret === token()) announce("refused");
  const { error } = await response.json().catch(() => ({}));
  if (PASSING.includes(response.status)) throw new Away(error);
  throw new Problem(error ?? `The server answered ${response.status}.`);
}

export async function get(path, signal) {
  const limited = AbortSignal.any([signal, AbortSignal.timeout(ANSWER_SECONDS * 1000)]);
  return reaching((await request(path, { signal: limited })).json());
}

export async function post(path, body) {
  const response = await request(path, { method: "POST", body: JSON.stringify(body) });
  return response.status === 204 ? null : reaching(response.json());
}

/** A blob has this page's origin, so it gets a type that no browser renders. */
export async function download(path, name) {
  const content = await reaching((await request(path)).blob());
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));

export async function visible() {
  while (document.hidden) {
    await new Promise((wake) =>
      document.addEventListener("visibilitychange", wake, { once: true })
    );
  }
}

/** Repeat `attempt` while the server is away. It may call its argument to say that it got through. */
export async function patiently(signal, attempt) {
  let failures = 0;
  const reached = () => {
    if (failures) announce("away", null);
    failures = 0;
  };
  for (;;) {
    try {
      const value = await attempt(reached);
      signal.throwIfAborted();
      reached();
      return value;
    } catch (error) {
      if (signal.aborted || !(error instanceof Away)) {
        reached();
        throw signal.reason ?? error;
      }
      announce("away", error.message);
    }
    await sleep(Math.min(0.25 * 2 ** failures++, 5));
  }
}

export const load = (path, signal) => patiently(signal, () => get(path, signal));

/** Give `use` a new answer every few seconds while the tab is seen, until `signal` aborts. */
export async function poll(path, signal, use, seconds = 2) {
  for (;;) {
    use(await load(path, signal));
    await sleep(seconds);
    await visible();
  }
}
