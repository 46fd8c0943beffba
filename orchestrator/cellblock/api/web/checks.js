// What a job went through: its checks, its coverage and an audit's repositories.

import { h } from "./dom.js";
import { tally } from "./findings.js";
import { count, number } from "./format.js";
import { jobLink } from "./links.js";
import { words } from "./text.js";
import { fold, paged, status, table } from "./widgets.js";

const SIDES = { base: "Merge base", head: "Head" };

function outcome(check) {
  if (!check) return h("td.muted", "-");
  const counts = ["failed", "passed", "skipped"].filter((word) => check[word]);
  let text = counts.map((word) => `${number(check[word])} ${word}`).join(", ");
  if (check.name === "static" && text) {
    text = `${count(check.passed + check.failed, "file")} checked`;
    if (check.failed) text += `, ${number(check.failed)} with findings`;
  }
  const [tone, said] = {
    not_run: ["warn", "not run"],
    partial: ["warn", text ? `partly run (${text})` : "partly run"],
    ran: [check.failed ? "bad" : check.passed ? "good" : "plain", text || "ran"],
  }[check.status];
  return h("td", h(`span.${tone}`, said), check.reason && h("div.muted", words(check.reason)));
}

export function checks(all) {
  if (!all.length) return null;
  const sides = Object.keys(SIDES).filter((side) => all.some((check) => check.side === side));
  const rows = [...Map.groupBy(all, (check) => check.name)].flatMap(([name, named]) => {
    const columns = sides.map((side) => named.filter((check) => check.side === side));
    const length = Math.max(...columns.map((column) => column.length));
    const row = (_, at) =>
      h("tr", h("th", { scope: "row" }, name), columns.map((column) => outcome(column[at])));
    return Array.from({ length }, row);
  });
  const headings = sides.length > 1 ? Object.values(SIDES) : ["Result"];
  return h("div.box.checks", table(["What ran", ...headings], h("tbody", rows)));
}

export function coverage(all) {
  if (!all.length) return null;
  const examined = all.filter((row) => row.status === "examined");
  const skipped = all.filter((row) => row.status !== "examined");
  const groups = Map.groupBy([...skipped, ...examined], (row) => `${row.status} ${row.reason}`);
  const group = (rows) => {
    const [{ status: how, reason }] = rows;
    const label = [
      h(how === "skipped" ? "span.warn" : "span.good", `${number(rows.length)} ${how}`),
      reason && `: ${reason}`,
    ];
    const paths = () => {
      const list = h("ul.paths.mono");
      const more = paged(list, (row) => h("li", row.path), 500);
      more.update(rows);
      return h("div", list, more);
    };
    return fold(h("span", label), paths, rows.length <= 12);
  };
  const covered = examined.length
    ? `${number(examined.length)} of ${count(all.length, "path")} examined`
    : `${count(all.length, "path")} skipped`;
  return [h("h2", `Coverage: ${covered}`), h("div.box.coverage", [...groups.values()].map(group))];
}

/** Its `update` takes the rows and, once they are known, the audit's findings. */
export function repositories() {
  let found = null;
  const row = ({ source, commit, status: state, error, job_id }) =>
    h(
      "tr",
      h("td.mono", job_id ? h("a", { href: jobLink(job_id) }, source) : source),
      h("td.mono.muted.tight", commit?.slice(0, 10)),
      h("td", status(state), error && h("div.muted", words(error))),
      h("td", found && (tally(found.get(source) ?? []) || (state === "completed" ? "none" : "-"))),
    );
  const [heading, body] = [h("h2"), h("tbody")];
  const more = paged(body, row, 100);
  const box = h("div.box", table(["Repository", "Commit", "Status", "Findings"], body), more);
  const node = h("div.repositories", { hidden: true }, heading, box);
  node.update = (rows, findings) => {
    const done = rows.filter((each) => each.status === "completed");
    const all = count(rows.length, "repository", "repositories");
    found = findings && Map.groupBy(findings, (finding) => finding.source);
    heading.textContent = findings
      ? `${number(done.length)} of ${all} gone through`
      : `${all} ended so far`;
    node.hidden = !rows.length;
    more.update([...rows.filter((each) => each.status !== "completed"), ...done]);
  };
  return node;
}
