// How each entry of a transcript looks.

import { cell, request } from "./cell.js";
import { fill, h, updating, write } from "./dom.js";
import { badge, place } from "./findings.js";
import { clock, count, joined, spent } from "./format.js";
import { sessionLink } from "./links.js";
import { output, prose, words } from "./text.js";
import { fold, status } from "./widgets.js";

const STOPS = {
  length: "The reply was cut off at its length limit.",
  refusal: "The model refused.",
};

const said = (selector, entry, who, about, ...body) =>
  h(selector, h("header", h("strong", who), h("span", about), h("time", clock(entry.time))), body);

function task(entry) {
  const earlier = () =>
    h("div", entry.history.map((each) => [h("p.eyebrow", each.role), historic(each)]));
  return said(
    "article.said.given",
    entry,
    "Task",
    "",
    prose(entry.task),
    fold("System prompt", () => output(entry.system)),
    entry.history.length > 0 &&
      fold(`Continues from ${count(entry.history.length, "message")}`, earlier),
  );
}

const historic = ({ text, calls = [] }) =>
  output([text, ...calls.map((call) => call.code)].join("\n").trim());

function draft(entry) {
  const text = h("div.prose");
  const node = said(
    "article.said",
    entry,
    `Step ${entry.step}`,
    status("running", "the model is answering"),
    text,
  );
  return updating(node, () => write(text, entry.text));
}

function reply({ message, ...entry }) {
  const problems = [...message.calls.map((call) => call.problem), STOPS[entry.stop]].filter(
    Boolean,
  );
  const body = [
    message.text.trim() && prose(message.text),
    problems.map((each) => h("p.warn", each)),
  ];
  return said("article.said.reply", entry, `Step ${entry.step}`, spent(entry.usage), body);
}

function mail(entry) {
  const { kind, name, sender, role, text, error } = entry.mail;
  const [unread, told] = [h("span"), h("div")];
  const who = kind === "user" ? "You" : h("a", { href: sender && sessionLink(sender) }, name);
  const about = kind === "ended"
    ? joined("child ended", entry.mail.status)
    : role && `message from a ${role}`;
  const body = [text && prose(text), error && h("p.bad", error), told];
  const node = said(kind === "user" ? "article.said.given" : "article.said.mail", entry, who, [
    about,
    unread,
  ], body);
  return updating(node, () => {
    write(unread, entry.isRead ? "" : `${about ? " · " : ""}not read yet`);
    fill(
      told,
      entry.told && entry.told !== text && fold("As the model read it", () => output(entry.told)),
    );
  });
}

const finding = ({ finding: found }) =>
  h("p.found", badge(found), h("span", words(found.title)), h("span.mono.muted", place(found)));

const end = (entry) =>
  h(
    "p.end",
    status(entry.status),
    h("span", entry.error && words(entry.error)),
    h("time", clock(entry.time)),
  );

const KINDS = {
  task,
  draft,
  reply,
  mail,
  cell,
  request,
  finding,
  end,
  told: (entry) => said("article.said.given", entry, "Cellblock", entry.cause, prose(entry.text)),
  compacted: (entry) =>
    said(
      "article.said",
      entry,
      "Compacted",
      spent(entry.usage),
      fold("Summary", () => prose(entry.text)),
    ),
  note: (entry) => h(`p.note.${entry.tone}`, h("span", entry.text), h("time", clock(entry.time))),
};

export const entryNode = (entry) => KINDS[entry.kind](entry);
