// The pane of one session: its transcript, its artifacts and a box to write to it.

import { post } from "./api.js";
import { artifacts } from "./artifacts.js";
import { composer } from "./composer.js";
import { h, keyed, updating, write } from "./dom.js";
import { entryNode } from "./entries.js";
import { elapsed, joined, number, spent } from "./format.js";
import { isLive } from "./tree.js";
import { action, confirmed, setStatus, toast } from "./widgets.js";

// The page holds this many of the latest entries, however long the log is.
const WINDOW = 120;

export function sessionPane(session, tree, signal) {
  const [state, figures] = [h("span.status"), h("span.muted.grow")];
  const interrupt = action(
    "button.quiet",
    "Interrupt",
    () => post(`sessions/${session.id}/interrupt`),
  );
  const cancel = action("button.quiet", "Cancel session", async () => {
    if (
      !(await confirmed(
        `Cancel ${session.name}?`,
        "Its descendants stop too.",
        "Cancel the session",
      ))
    ) return;
    if (!(await post(`sessions/${session.id}/cancel`)).cancelled) toast("The session had ended.");
  });
  const parts = [
    transcript(session),
    artifacts(session, signal),
    session.model && composer(session, tree),
  ];
  const header = h("header.pane-head", h("h2", session.name), state, figures, interrupt, cancel);
  return updating(
    h("section.pane", { "aria-label": `Session ${session.name}` }, header, parts),
    () => {
      setStatus(state, session.status);
      write(
        figures,
        joined(
          session.model ?? "script",
          elapsed(session.started, session.ended),
          spent(session.usage),
        ),
      );
      interrupt.hidden = !session.model || session.status !== "running";
      cancel.hidden = !isLive(session.status);
      for (const part of parts) part?.update();
    },
  );
}

/** It follows the end while the reader is there, and holds still while they are not. */
function transcript(session) {
  const { entries } = session.transcript;
  const list = h("div.entries");
  const show = keyed(list, entryNode);
  const earlier = h("button.more", { onclick: showEarlier });
  const latest = h("button.latest", { hidden: true, onclick: showLatest }, "Jump to the latest");
  const attributes = { tabindex: 0, role: "group", "aria-label": "Transcript", onscroll };
  const scroller = h("div.scroller", attributes, earlier, list);
  let [from, to, top, version] = [0, 0, 0, null];
  let following = isLive(session.status) || entries.length > WINDOW;

  const atEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;

  function onscroll() {
    if (!following && atEnd() && to < entries.length) draw(from, to + WINDOW);
    following = atEnd()
      ? following || to >= entries.length
      : following && scroller.scrollTop >= top;
    top = scroller.scrollTop;
    offerLatest();
  }

  function offerLatest() {
    latest.hidden = following || (to >= entries.length && (atEnd() || !isLive(session.status)));
  }

  function draw(start, end) {
    [from, to] = [Math.max(start, 0), end];
    show(entries.slice(from, to));
    earlier.hidden = from === 0;
    write(earlier, `Show earlier entries (${number(from)})`);
  }

  function showEarlier() {
    const below = scroller.scrollHeight - scroller.scrollTop;
    following = false;
    draw(from - WINDOW, to);
    scroller.scrollTop = scroller.scrollHeight - below;
  }

  function showLatest() {
    [following, version] = [true, null];
    update();
    scroller.focus();
  }

  function update() {
    if (version === session.transcript.version) return;
    version = session.transcript.version;
    if (following) draw(entries.length - WINDOW, entries.length);
    else draw(from, Math.max(to, from + 2 * WINDOW));
    stick();
    offerLatest();
  }

  function stick() {
    if (!following) return;
    scroller.scrollTop = scroller.scrollHeight;
    top = scroller.scrollTop;
  }

  // Images and artifacts take their room late. Opening an entry is reading, so it ends following.
  list.addEventListener("load", stick, true);
  list.addEventListener(
    "click",
    (event) => (following &&= !event.target.closest("summary, button")),
    true,
  );
  new ResizeObserver(stick).observe(scroller);
  return updating(h("div.transcript", scroller, latest), update);
}
