// A table at the end of a card. It shows its first rows, and the rest when asked.

import { find, html, patch } from "./dom.js";
import { number } from "./words.js";

/** A row does not move from under a pointer that has moved within this time. */
const AIMING_MS = 1500;

/**
 * A column's kind is a class: `main` takes a line of its own on a phone.
 * @typedef {[name: string, kind: "main" | "number" | "short" | "name" | "buttons"]} Column
 * @typedef {[key: string, ...cells: import("./dom.js").Child[]]} Row
 */

/** @type {(card: string, columns: Column[], limit: number) => (rows: Row[], none: string) => void} */
export function table(card, columns, limit) {
  const names = columns.map(([name, kind]) => html("th", { scope: "col", class: kind }, name));
  const [body, empty] = [html("tbody"), html("p", { class: "faint more" })];
  const [whole, more] = [html("table", {}, html("thead", {}, html("tr", {}, ...names)), body), html("button", { class: "quiet more" })];
  find(card).append(whole, empty, more);
  let [aimed, isOpen, redraw] = [-Infinity, false, () => {}];
  whole.addEventListener("pointermove", () => (aimed = performance.now()));
  whole.addEventListener("pointerleave", () => (aimed = -Infinity));
  more.addEventListener("click", () => {
    isOpen = !isOpen;
    redraw();
  });
  /** @type {(row: Row) => HTMLElement} */
  const line = ([key, ...cells]) =>
    html("tr", { "data-key": key }, ...cells.map((cell, at) => html("td", { class: columns[at][1], "data-name": columns[at][0] }, cell)));
  /** @type {number | undefined} */
  let later;
  return (rows, none) => {
    redraw = () => {
      clearTimeout(later);
      if (performance.now() - aimed < AIMING_MS) return void (later = setTimeout(redraw, AIMING_MS / 4));
      patch(body, ...(isOpen ? rows : rows.slice(0, limit)).map(line));
      patch(empty, none);
      patch(more, isOpen ? "Show fewer" : `Show all ${number(rows.length)}`);
      [whole.hidden, empty.hidden, more.hidden] = [!body.firstChild, !!body.firstChild || !none, rows.length <= limit];
    };
    redraw();
  };
}
