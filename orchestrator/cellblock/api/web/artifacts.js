// A session's artifacts. They are saved, and never shown.

import { download, load } from "./api.js";
import { h, updating, write } from "./dom.js";
import { count, size } from "./format.js";
import { action, paged, showProblem } from "./widgets.js";

export function artifacts(session, signal) {
  const route = `sessions/${session.id}/artifacts`;
  const row = ({ name, size: bytes }) => {
    const save = () => download(`${route}/${encodeURIComponent(name)}`, name.split("/").at(-1));
    return h("li", action("button.link.mono", name, save), h("span.muted", size(bytes)));
  };
  const [summary, list] = [h("summary"), h("ul")];
  const more = paged(list, row, 100);
  const node = h("details.artifacts", { hidden: true }, summary, h("div", list, more));
  let [asked, busy, listed] = [null, false, "[]"];

  /** Artifacts change only when a cell or the session ends. */
  async function refresh() {
    const state = `${session.transcript.cellsEnded} ${session.ended}`;
    if (busy || asked === state) return;
    [asked, busy] = [state, true];
    const files = await load(route, signal).finally(() => (busy = false));
    if (JSON.stringify(files) !== listed) {
      if (node.hidden) node.open = files.length <= 3;
      listed = JSON.stringify(files);
      node.hidden = !files.length;
      write(summary, count(files.length, "artifact"));
      more.update(files);
    }
    setTimeout(node.update, 500);
  }
  return updating(node, () => node.isConnected && refresh().catch(showProblem));
}
