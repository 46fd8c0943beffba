// The box that sends a message to a session.

import { post } from "./api.js";
import { h, updating } from "./dom.js";
import { sessionLink } from "./links.js";
import { action } from "./widgets.js";

/** What was typed and not sent, by session. */
const drafts = new Map();

export function composer(session, tree) {
  const box = h("textarea", {
    rows: 1,
    "aria-label": `Message to ${session.name}`,
    onkeydown,
    oninput,
  });
  box.value = drafts.get(session.id) ?? "";
  const button = action("button.primary", "Send", send);

  function oninput() {
    drafts.set(session.id, box.value);
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    button.click();
  }

  async function send() {
    const text = box.value;
    if (!text.trim()) return box.focus();
    const sent = await post(`sessions/${session.id}/messages`, { text });
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    oninput();
    if (sent.is_new) location.hash = sessionLink(sent.session);
  }

  return updating(h("div.composer", box, button), () => {
    box.placeholder = tree.end ? "Follow up, in a new job" : `Message ${session.name}`;
  });
}
