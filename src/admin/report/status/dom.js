// Building and updating the document. URLs and tags come from strangers, so everything goes in as text.

import { withoutCommands } from "./words.js";

/** @typedef {Node | string | false | null | undefined} Child */

/** A longer URL or tag is folded, so that a stranger cannot fill the screen with one. */
const LONGEST_SHOWN = 300;
/** @type {Set<string>} */
const unfolded = new Set();

/** @type {(selector: string) => HTMLElement} */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {<T extends Element>(node: T, attributes: Record<string, string | number>, children: Child[]) => T} */
function filled(node, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, String(value)));
  node.append(...children.filter((child) => !!child).map((child) => /** @type {Node | string} */ (child)));
  return node;
}

/** @type {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * The edge's own sentences, in which backticks mark code. What they quote is left as it is.
 * @type {(text: string) => HTMLElement}
 */
export function prose(text) {
  const parts = withoutCommands(text).split(/("(?:[^"\\]|\\.)*"|`[^`]+`)/);
  const shown = (/** @type {string} */ part) => (part[0] === "`" ? html("code", {}, part.slice(1, -1)) : theirs(part));
  return html("span", {}, ...parts.map((part, index) => (index % 2 ? shown(part) : part)));
}

/**
 * A URL or a tag. A very long one shows its two ends, and a button for the rest.
 * @type {(text: string) => HTMLElement}
 */
export function theirs(text) {
  if (text.length <= LONGEST_SHOWN) return html("span", { class: "theirs" }, text);
  const toggle = html("button", { class: "unfold", "aria-label": "Show the whole of this", "aria-expanded": String(unfolded.has(text)) });
  return html("span", { class: "theirs" }, text.slice(0, 120), toggle, html("span", { class: "cut" }, text.slice(120, -60)), text.slice(-60));
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement) || !target.matches(".unfold")) return;
  const text = target.parentElement?.textContent ?? "";
  const unfolds = target.ariaExpanded !== "true";
  if (unfolds) unfolded.add(text);
  else unfolded.delete(text);
  target.ariaExpanded = String(unfolds);
});

/** @type {(form: HTMLElement) => Record<string, string>} */
export function fieldsOf(form) {
  /** @type {Record<string, string>} */
  const fields = {};
  new FormData(/** @type {HTMLFormElement} */ (form)).forEach((value, name) => (fields[name] = String(value).trim()));
  return fields;
}

/** @type {(selector: string, handle: (fields: Record<string, string>) => void) => void} */
export function onSubmit(selector, handle) {
  find(selector).addEventListener("submit", (event) => {
    event.preventDefault();
    handle(fieldsOf(find(selector)));
  });
}

/** @type {(node: Node) => string | undefined} */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/** @type {(node: Node) => boolean} */
const isInUse = (node) =>
  node.contains(document.activeElement) || (!getSelection()?.isCollapsed && !!getSelection()?.containsNode(node, true));

/**
 * Makes the children of `parent` like `children`, changing only what differs. A child with a `data-key` keeps its node.
 * One that has the focus or a selection is neither moved nor removed, since either would lose it.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function patch(parent, ...children) {
  /** @type {Node[]} */
  const old = Array.from(parent.childNodes);
  /** @type {(node: Node, index: number) => string} */
  const identity = (node, index) => keyOf(node) ?? `${index} ${node.nodeName}`;
  const unused = new Map(old.map((node, index) => [identity(node, index), node]));
  const wanted = Array.from(html("div", {}, ...children).childNodes).map((fresh, index) => {
    const kept = unused.get(identity(fresh, index));
    unused.delete(identity(fresh, index));
    return kept ? update(kept, fresh) : fresh;
  });
  const held = old.filter((node) => keyOf(node) !== undefined && isInUse(node));
  held.filter((node) => !wanted.includes(node)).forEach((node) => wanted.splice(old.indexOf(node), 0, node));
  const inTurn = [...held];
  const order = wanted.map((node) => (held.includes(node) ? (inTurn.shift() ?? node) : node));
  const staying = new Set(order);
  old.filter((node) => !staying.has(node)).forEach((node) => parent.removeChild(node));
  order.reverse().forEach((node, index) => {
    const next = order[index - 1] ?? null;
    if (!held.includes(node) && (node.parentNode !== parent || node.nextSibling !== next)) parent.insertBefore(node, next);
  });
}

/** @type {(kept: Node, fresh: Node) => Node} */
function update(kept, fresh) {
  if (kept.isEqualNode(fresh)) return kept;
  if (kept instanceof Element && fresh instanceof Element) {
    kept.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => kept.removeAttribute(name));
    fresh.getAttributeNames().forEach((name) => kept.setAttribute(name, fresh.getAttribute(name) ?? ""));
    patch(kept, ...Array.from(fresh.childNodes));
  } else {
    kept.nodeValue = fresh.nodeValue;
  }
  return kept;
}
