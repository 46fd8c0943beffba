// Chooses the page from the address, and says how the server and the token stand.

import { load, Problem, server } from "./api.js";
import { fill, h, write } from "./dom.js";
import { homePage } from "./home.js";
import { jobPage } from "./job.js";
import { route } from "./links.js";
import { signInPage } from "./signin.js";
import { forgetToken, keepToken, takeFromAddress, token } from "./token.js";

const REFUSED = "The server refused the token: it is unknown or revoked. Paste another.";
const NO_TOKEN = "That is not a token. A token starts with cbk_.";
const [view, away, trail, owner, signOut] = ["view", "away", "trail", "owner", "sign-out"].map((
  id,
) => document.getElementById(id));

/** Aborting it ends the requests, timers and listeners of the page that is shown. */
let page = new AbortController();
let shown = null;

function leave() {
  page.abort();
  [page, shown, document.title] = [new AbortController(), null, "Cellblock"];
  for (const element of [view, away, trail]) fill(element);
  document.querySelector("dialog")?.close();
  return page.signal;
}

function askForToken(problem) {
  leave();
  forgetToken();
  fill(owner);
  signOut.hidden = true;
  signInPage(view, problem, useToken);
}

function useToken(pasted) {
  if (!keepToken(pasted)) return askForToken(NO_TOKEN);
  shown = null;
  fill(owner);
  navigate();
}

async function navigate() {
  const pasted = takeFromAddress();
  if (pasted !== null) return useToken(pasted);
  if (!token()) return askForToken();
  const { job, before } = route();
  if (job && job === shown) return;
  const signal = leave();
  shown = job;
  signOut.hidden = false;
  fill(trail, job && [h("a", { href: "#/" }, "Jobs"), h("span.mono", job)]);
  view.focus();
  try {
    if (!owner.textContent) write(owner, (await load("policies", signal)).owner);
    await (job ? jobPage(view, job, signal) : homePage(view, before, signal));
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Problem)) throw error;
    showFailure(error.message);
  }
}

function showFailure(message) {
  leave();
  const ways = h(
    "div.actions",
    h("a.button", { href: "#/" }, "All jobs"),
    h("button", { onclick: navigate }, "Try again"),
  );
  fill(
    view,
    h("div.box.sign-in", h("h1", "This cannot be shown"), h("p", { role: "alert" }, message), ways),
  );
}

server.addEventListener("refused", () => askForToken(REFUSED));
server.addEventListener(
  "away",
  ({ detail }) => write(away, detail && `${detail} What you see may be out of date. Trying again…`),
);
signOut.addEventListener("click", () => askForToken());
addEventListener("hashchange", navigate);
navigate();
