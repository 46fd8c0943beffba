// A finding, in the words and the order of the reports.

import { h } from "./dom.js";
import { count, joined, number } from "./format.js";
import { code, output, prose, words } from "./text.js";
import { fold } from "./widgets.js";

const CONTEXT = 4;
const SEVERITIES = ["critical", "high", "medium", "low"];
const PROOFS = {
  reproduced: "reproduced: fails at the head, passes at the merge base",
  demonstrated: "demonstrated: fails here, with no base to compare",
  none: "no proof",
  not_reproduced: "not reproduced: the reproducer does not show it",
};
const ORIGINS = { tests: "tests", static: "a static check", agent: "an agent" };

export const badge = ({ severity }) => h("span.badge", { "data-severity": severity }, severity);
export const place = ({ path, line }) => `${path}:${line}`;
export const unfixed = (findings) => findings.filter((finding) => finding.state !== "fixed");

/** New before known before fixed, then the gravest and best proven first. */
export function ranked(findings) {
  const proofs = Object.keys(PROOFS);
  const rank = ({ state, severity, proof }) =>
    ["known", "fixed"].indexOf(state) * 100 + SEVERITIES.indexOf(severity) * 10 +
    proofs.indexOf(proof);
  return findings.toSorted((one, other) => rank(one) - rank(other));
}

export function tally(findings) {
  const of = (severity) =>
    unfixed(findings).filter((finding) => finding.severity === severity).length;
  return SEVERITIES.filter(of).map((severity) => `${number(of(severity))} ${severity}`).join(", ");
}

export const verdict = (findings) =>
  `${count(unfixed(findings).length, "finding")}: ${tally(findings)}`;

export function findingCard(finding, change, settled) {
  const { title, state, source, proof, origin, rule, detail, test, reproducer } = finding;
  const evidence = settled || !reproducer ? PROOFS[proof] : "its reproducer has yet to be judged";
  const short = (text) => text.length < 1500;
  return h(
    "article.box.finding",
    { "data-severity": finding.severity, tabindex: "-1" },
    h(
      "div.text",
      h("h3", badge(finding), state && h("span.badge.state", state), words(title)),
      h("p.mono", source && h("span.muted", `${source} `), place(finding)),
      h(
        "p.muted",
        h("span.proof", { "data-proof": proof }, evidence),
        " · ",
        joined(`from ${ORIGINS[origin]}`, rule !== origin && rule),
      ),
      detail.trim() && prose(detail),
      test && h("p", h("span.muted", "Test "), h("code", test)),
    ),
    diff(finding, change),
    reproducer && fold("Reproducer", () => code(reproducer), short(reproducer)),
    finding.output && fold("Output", () => output(finding.output)),
    source && h("p.fingerprint.muted", "Fingerprint ", h("span.mono", finding.fingerprint)),
  );
}

function numbered({ old_start: before, new_start: after, lines }) {
  return lines.map((
    text,
  ) => [text[0] === "+" ? null : before++, text[0] === "-" ? null : after++, text]);
}

/** The change around the finding's line, if that is in the diff. */
function diff(finding, change) {
  const hunks = change?.files.find((file) => file.path === finding.path)?.hunks ?? [];
  const hunk = hunks.findLast((each) => each.new_start <= finding.line);
  const rows = hunk ? numbered(hunk) : [];
  const at = rows.findIndex(([, after]) => after === finding.line);
  if (at < 0) return null;
  const lines = rows.slice(Math.max(at - CONTEXT, 0), at + CONTEXT).map(([before, after, text]) => {
    const kind = { "+": "added", "-": "removed" }[text[0]] ?? "same";
    const cells = [
      before,
      after,
      text[0],
      text.slice(1, 301).replace(/\r$/, "") + (text[301] ? "…" : ""),
    ];
    return h(
      `tr.${kind}${after === finding.line ? ".marked" : ""}`,
      cells.map((cell) => h("td", cell)),
    );
  });
  return h("table.diff", { "aria-label": "Diff around the finding" }, h("tbody", lines));
}
