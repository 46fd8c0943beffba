// The fleet now: slots, queue, sandboxes, warm pool and nodes.

import { h, updating, whenChanged } from "./dom.js";
import { count, duration, number, size } from "./format.js";
import { status, table } from "./widgets.js";

const sum = (rows, field) => rows.reduce((all, row) => all + row[field], 0);

function tile(name, value, about, limit) {
  const meter = limit > 0 && h("progress", { value, max: limit, "aria-label": `${name} in use` });
  const figure = [h("strong", number(value)), limit > 0 && h("span.muted", ` / ${number(limit)}`)];
  return h("div.box.tile", h("dt", name), h("dd", h("p", figure), meter, h("p.muted", about)));
}

function tiles(fleet, nodes, engines) {
  const slots = Math.min(sum(nodes, "slots"), fleet.max_running ?? Infinity);
  return h(
    "dl.tiles",
    tile("Slots", fleet.running, `${count(sum(nodes, "pending_cells"), "cell")} running`, slots),
    tile(
      "Sandboxes",
      sum(engines, "held"),
      `${number(fleet.waiting)} waiting with no slot`,
      sum(engines, "max_sandboxes"),
    ),
    tile("Queue", fleet.queued, `${count(fleet.jobs, "job")} under way`),
    tile("Warm pool", sum(engines, "warm"), "ready to be taken"),
  );
}

function nodeRow(node, engine) {
  const figures = [
    `${node.running} / ${node.slots}`,
    engine && `${engine.held} / ${engine.max_sandboxes}`,
    engine?.warm,
    engine && size(engine.memory),
    engine?.oldest_kernel_seconds ? duration(engine.oldest_kernel_seconds) : "",
  ];
  return h(
    "tr",
    h("td.mono", node.id),
    h("td", node.draining ? status("draining") : status("ok", "ready")),
    h("td.mono.muted", node.engine.slice(0, 12)),
    figures.map((figure) => h("td.num", figure)),
  );
}

function nodeTable(nodes, engines) {
  if (!nodes.length) {
    const remedy = [
      "A local fleet starts one with its next job. Otherwise run ",
      h("code", "cellblock node"),
      ".",
    ];
    return h("p.empty", "No node is running. ", remedy);
  }
  const headings = [
    "Node",
    "Status",
    "Engine",
    ">Slots",
    ">Sandboxes",
    ">Warm",
    ">Memory",
    ">Oldest kernel",
  ];
  return table(headings, h("tbody", nodes.map((node) => nodeRow(node, engines[node.engine]))));
}

export function fleetPanel() {
  const [figures, listing] = [h("div"), h("div.box.nodes")];
  const [showFigures, showNodes] = [whenChanged(figures), whenChanged(listing)];
  return updating(h("section", h("h2", "Fleet"), figures, listing), (fleet) => {
    const nodes = Object.values(fleet.nodes).sort((one, other) => one.id.localeCompare(other.id));
    showFigures(fleet, () => tiles(fleet, nodes, Object.values(fleet.engines)));
    showNodes(fleet, () => nodeTable(nodes, fleet.engines));
  });
}
