// A cell, with its host requests and what came of it.

import { fill, h, keyed, updating, write } from "./dom.js";
import { clock, duration, number } from "./format.js";
import { code, json, output } from "./text.js";
import { fold, setStatus } from "./widgets.js";

const REQUESTS = 12;
const ENDINGS = {
  timeout: "timed out",
  cpu: "out of CPU time",
  died: "kernel died",
  unknown: "outcome unknown",
};
const DECISIONS = { ok: "allowed", failed: "failed", denied: "denied" };

export function cell(entry) {
  const [state, took, result] = [h("span.status"), h("span"), h("div.result")];
  const requests = requestList(entry.requests);
  const label = [
    h("span.mono", entry.cell),
    entry.purpose !== "step" && h("span", entry.purpose),
    state,
    took,
  ];
  const body = () => h("div", code(entry.code), requests, result);
  const node = fold([label, h("time", clock(entry.time))], body, entry.purpose !== "setup");
  node.className = `cell ${entry.purpose}`;
  return updating(node, () => {
    const ending = entry.result?.status ?? "running";
    setStatus(state, ending, ENDINGS[ending] ?? ending);
    write(took, entry.ended && duration(entry.ended - entry.time));
    requests.update();
    if (entry.result && !result.firstChild) fill(result, outputs(entry.result));
    if (!["running", "ok"].includes(ending)) node.open = true;
  });
}

function outputs(result) {
  return [
    h("p.notice", result.notices?.join(" ")),
    ["stdout", "stderr", "value", "traceback"].map((kind) =>
      result[kind] && output(result[kind], kind)
    ),
    result.images?.map(({ media_type, data }) =>
      h("img", {
        src: `data:${media_type};base64,${data}`,
        alt: "An image that the cell displayed",
      })
    ),
  ];
}

/** The latest few, and every one that was denied. */
function requestList(all) {
  const rows = h("div");
  const show = keyed(rows, request);
  let limit = REQUESTS;
  const more = h("button.more", { onclick: () => update(limit += 250) });
  function update() {
    const shown = all.filter((each, index) =>
      index >= all.length - limit || each.settled?.outcome === "denied"
    );
    show(shown);
    more.hidden = shown.length === all.length;
    write(more, `Show earlier host requests (${number(all.length - shown.length)})`);
  }
  return updating(h("div.requests", more, rows), update);
}

function gist(given) {
  const telling = [
    "name",
    "title",
    "filename",
    "project",
    "text",
    "objective",
    "instruction",
    "child",
  ];
  const value = telling.map((key) => given?.[key]).find((each) => typeof each === "string");
  return value?.slice(0, 200);
}

export function request(entry) {
  const [decision, why, answer] = [h("span.status"), h("span.why"), h("div")];
  const label = [
    h("span.mono", entry.name.slice(0, 80)),
    h("span.gist", gist(entry.arguments)),
    decision,
    why,
  ];
  const showAnswer = () => {
    const value = entry.settled?.value ?? null;
    return fill(answer, value !== null && [h("p.eyebrow", "Result"), json(value)]);
  };
  const node = fold(
    label,
    () => h("div", h("p.eyebrow", "Arguments"), json(entry.arguments), showAnswer()),
  );
  node.className = "request";
  return updating(node, () => {
    const { outcome = "waiting", error } = entry.settled ?? {};
    setStatus(decision, outcome, DECISIONS[outcome] ?? "open");
    write(why, error?.slice(0, 2000));
    if (answer.parentNode) showAnswer();
  });
}
