// Whether somebody may be about to press a button in a table. Its rows must then stay where they are.

/** A pointer that has moved over a table within this time is taken to be on its way to a button. */
const AIMING_MS = 1500;

const hasNoMouse = matchMedia("(hover: none)").matches;
let usesFinger = hasNoMouse;
document.addEventListener("pointerdown", ({ pointerType }) => (usesFinger = hasNoMouse || pointerType !== "mouse"), { capture: true });

/** @type {(node: Element) => boolean} */
function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/**
 * A finger gives no sign before it lands, so any button in view may be its aim.
 * @type {(table: HTMLElement) => boolean}
 */
const mayBeTapped = (table) => usesFinger && Array.from(table.querySelectorAll(".actions")).some(isInView);

/**
 * Returns a test of whether a mouse is moving over the table, or rests on one of its buttons.
 * @type {(table: HTMLElement) => () => boolean}
 */
function watchMouse(table) {
  let moved = -Infinity;
  table.addEventListener("pointermove", () => (moved = performance.now()));
  table.addEventListener("pointerleave", () => (moved = -Infinity));
  return () => !usesFinger && (performance.now() - moved < AIMING_MS || !!table.querySelector(".actions:hover"));
}

/** @type {Map<HTMLElement, () => boolean>} */
const watched = new Map();

/**
 * Returns a test of whether one of the table's buttons may be about to be pressed.
 * @type {(table: HTMLElement) => () => boolean}
 */
export function watchAim(table) {
  const isMouseAiming = watchMouse(table);
  const isAimedAt = () => isMouseAiming() || mayBeTapped(table);
  watched.set(table, isAimedAt);
  return isAimedAt;
}

/**
 * Makes a change to the page. If something above a table that is aimed at grows or shrinks, it scrolls to keep that table
 * where it was on the screen.
 * @type {(change: () => void) => void}
 */
export function keepingAim(change) {
  const aimedAt = [...watched].filter(([, isAimedAt]) => isAimedAt()).map(([table]) => ({ table, top: table.getBoundingClientRect().top }));
  change();
  const [highest] = aimedAt.filter(({ table }) => table.offsetHeight > 0).sort((one, other) => one.top - other.top);
  const shift = highest ? highest.table.getBoundingClientRect().top - highest.top : 0;
  if (Math.abs(shift) >= 1) scrollBy({ top: shift, behavior: "instant" });
}
