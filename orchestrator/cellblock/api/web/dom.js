// Making elements. A string only ever becomes a text node.

// As core/text.py: controls but tab and newline, and bidirectional overrides.
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function spelled(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
}

export const printable = (text) => text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, spelled);

/** `h("p.muted", {title}, "text", node, [more])`. Attributes are optional; `onclick` listens. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace the children. Null, false and "" are left out. */
export function fill(element, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) all.append(child);
    else if (child || child === 0) all.append(printable(String(child)));
  }
  element.replaceChildren(all);
  return element;
}

/** Text that has not changed is left alone, so that it can be selected while the page is live. */
export function write(element, text) {
  const shown = printable(String(text ?? ""));
  if (element.textContent !== shown) element.textContent = shown;
}

/** A function that fills `element` with `make()`, but only when `state` differs from last time. */
export function whenChanged(element) {
  let last;
  return (state, make) => {
    const now = JSON.stringify(state);
    if (now !== last) fill(element, make());
    last = now;
  };
}

/**
 * A function that makes `parent` show a list, keeping the nodes, and so the focus, of items that stay.
 * `make(item)` gives a node, whose `update(item)` is called at first and for each new `item.version`.
 * An item with no version is updated every time.
 */
export function keyed(parent, make, key = (item) => item) {
  let rows = new Map();
  return (items) => {
    const next = new Map(
      items.map((item) => [key(item), rows.get(key(item)) ?? { node: make(item) }]),
    );
    for (const [id, row] of rows) if (!next.has(id)) row.node.remove();
    let place = parent.firstChild;
    for (const item of items) {
      const row = next.get(key(item));
      if (item.version === undefined || item.version !== row.version) row.node.update?.(item);
      row.version = item.version;
      if (row.node === place) place = place.nextSibling;
      else parent.insertBefore(row.node, place);
    }
    rows = next;
  };
}

export const updating = (node, update) => Object.assign(node, { update });
