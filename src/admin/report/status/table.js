// A table at the end of a card. It shows its first rows, and the rest when asked.

import { keepingAim, watchAim } from "./aim.js";
import { find, html, patch } from "./dom.js";
import { counted, number } from "./words.js";

/** While rows are held in place, this is how often the table looks whether they still need to be. */
const HELD_RECHECK_MS = 400;

/**
 * A column's kind is a class: `main` takes a line of its own on a phone.
 * @typedef {[name: string, kind: "main" | "number" | "short" | "name" | "buttons"]} Column
 * @typedef {[key: string, ...cells: import("./dom.js").Child[]]} Row
 */

/** @type {(card: string, columns: Column[], limit: number) => (rows: Row[], none: string) => void} */
export function table(card, columns, limit) {
  const names = columns.map(([name, kind]) => html("th", { scope: "col", class: kind }, name));
  const body = html("tbody");
  const whole = html("table", {}, html("thead", {}, html("tr", {}, ...names)), body);
  const empty = html("p", { class: "faint more" });
  const more = html("button", { class: "quiet more" });
  const catchUp = html("button", { hidden: "" });
  find(card).append(html("div", { class: "catch-up" }, catchUp), whole, empty, more);
  const isAimedAt = watchAim(whole);
  let latest = { rows: /** @type {Row[]} */ ([]), none: "", filters: "" };
  let shown = latest;
  let isOpen = false;
  /** @type {number | undefined} */
  let recheck;

  /** @type {(row: Row) => HTMLElement} */
  const line = ([key, ...cells]) =>
    html("tr", { "data-key": key }, ...cells.map((cell, at) => html("td", { class: columns[at][1], "data-name": columns[at][0] }, cell)));
  /** @type {(rows: Row[]) => Row[]} */
  const first = (rows) => (isOpen ? rows : rows.slice(0, limit));

  const draw = () => {
    clearTimeout(recheck);
    shown = latest;
    patch(body, ...first(shown.rows).map(line));
    patch(empty, shown.none);
    patch(more, isOpen ? "Show fewer" : `Show all ${number(shown.rows.length)}`);
    whole.hidden = !body.firstChild;
    empty.hidden = !!body.firstChild || !shown.none;
    more.hidden = shown.rows.length <= limit;
    catchUp.hidden = true;
  };

  const drawUnlessAimedAt = () => {
    const before = first(shown.rows).map(([key]) => key);
    const after = first(latest.rows).map(([key]) => key);
    const wouldMove = before.join("\n") !== after.join("\n");
    // Rows for other filters were asked for, so they come as no surprise.
    if (latest.filters !== shown.filters || !wouldMove || !isAimedAt()) return keepingAim(draw);
    const added = after.filter((key) => !before.includes(key)).length;
    patch(catchUp, added ? `Show ${counted(added, "new row")}` : "Show what has changed");
    catchUp.hidden = false;
    clearTimeout(recheck);
    recheck = setTimeout(drawUnlessAimedAt, HELD_RECHECK_MS);
  };

  more.addEventListener("click", () => {
    isOpen = !isOpen;
    draw();
  });
  catchUp.addEventListener("click", draw);
  return (rows, none) => {
    const filters = new URLSearchParams(location.search);
    // Stopping the live requests must not move them.
    filters.delete("watch");
    latest = { rows, none, filters: String(filters) };
    drawUnlessAimedAt();
  };
}
