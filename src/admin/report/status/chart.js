// Charts, drawn as SVG at the size that they have on the screen.

import { find, html, patch, svg } from "./dom.js";
import { clock } from "./words.js";

const MARGIN = { left: 52, right: 10, top: 16, bottom: 22 };

/**
 * @typedef {{ name: string, colour: string, values: (number | null)[] }} Series
 * @typedef {{ from: number, to: number, starts: number[], step: number, series: Series[] }} Plot
 * @typedef {{ left: number, right: number, y: (value: number) => number, marks: SVGElement[] }} Frame
 */

/**
 * The axis of values, up to a round number that is at least `most`.
 * @type {(canvas: Element, most: number, format: (value: number) => string) => Frame}
 */
export function frame(canvas, most, format) {
  const [left, right, bottom] = [MARGIN.left, canvas.clientWidth - MARGIN.right, canvas.clientHeight - MARGIN.bottom];
  const power = 10 ** Math.floor(Math.log10(most));
  const top = power * ([1, 2, 4, 6, 8].find((factor) => factor * power >= most) ?? 10);
  const y = (/** @type {number} */ value) => bottom - (value / top) * (bottom - MARGIN.top);
  const marks = [0, top / 2, top].flatMap((value) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  return { left, right, y, marks };
}

/** @type {(plot: Plot, axes: Frame, x: (time: number) => number) => SVGElement[]} */
function timeMarks({ from, to }, { left, right, y }, x) {
  const room = (right - left) / 60;
  const every = 60_000 * ([1, 2, 5, 10, 15, 30, 60, 120, 180, 360].find((minutes) => (to - from) / (60_000 * minutes) <= room) ?? 720);
  // Hours are round in the reader's zone.
  const shift = 60_000 * new Date(to).getTimezoneOffset();
  const marks = [];
  for (let time = Math.ceil((from - shift) / every) * every + shift; time <= to; time += every) {
    marks.push(svg("line", { class: "grid", x1: x(time), x2: x(time), y1: MARGIN.top, y2: y(0) + 4 }));
    marks.push(svg("text", { x: Math.min(x(time), right - 8), y: y(0) + 17, "text-anchor": "middle" }, clock(time, "short")));
  }
  return marks;
}

/**
 * Series stacked over time. The pointer and the arrow keys read out one step.
 * @type {(figure: string, least: number, format: (value: number) => string) => (plot: Plot) => void}
 */
export function timeChart(figure, least, format) {
  const [canvas, legend] = [svg("svg", { role: "img", tabindex: 0 }), html("p", { class: "legend" })];
  find(figure).append(canvas, legend);
  /** @type {Plot | undefined} */
  let shown;
  /** @type {number | undefined} */
  let cursor;

  const draw = () => {
    if (!shown || !canvas.clientWidth) return;
    const { from, to, starts, step, series } = shown;
    /** @type {(count: number, at: number) => number} */
    const height = (count, at) => series.slice(0, count).reduce((sum, { values }) => sum + (values[at] ?? 0), 0);
    const peak = Math.max(0, ...starts.map((_, at) => height(series.length, at)));
    const axes = frame(canvas, Math.max(least, peak), format);
    const x = (/** @type {number} */ time) => axes.left + Math.min(1, Math.max(0, (time - from) / (to - from))) * (axes.right - axes.left);
    const areas = series.map(({ colour }, index) => {
      // A step that has only just begun is still wide enough to see.
      const bars = starts.map((start, at) => {
        const [low, high, end] = [height(index, at), height(index + 1, at), x(start + step)];
        return high > low ? `M${Math.min(x(start), end - 2)},${axes.y(low)}V${axes.y(high)}H${end}V${axes.y(low)}Z` : "";
      });
      return svg("path", { class: `area ${colour}`, d: bars.join("") });
    });
    const at = starts.findIndex((start) => cursor !== undefined && cursor >= start && cursor < start + step);
    const middle = x(starts[at] + step / 2);
    const line = at >= 0 && svg("line", { class: "cursor", x1: middle, x2: middle, y1: MARGIN.top, y2: axes.y(0) });
    patch(canvas, ...axes.marks, ...timeMarks(shown, axes, x), ...areas, line);
    const keys = series.map(({ name, colour, values }) => {
      const value = at < 0 ? "" : `: ${values[at] === null ? "none" : format(values[at] ?? 0)}`;
      return html("span", { class: `key ${colour}` }, name + value);
    });
    patch(legend, ...keys, html("span", { class: "faint" }, at < 0 ? `Peak: ${format(peak)}` : `At ${clock(starts[at])}`));
    canvas.setAttribute("aria-label", `From ${clock(from)} to ${clock(to)}, with a peak of ${format(peak)}. The arrow keys read each step.`);
  };

  /** @type {(time: number | undefined) => void} */
  const point = (time) => {
    cursor = time;
    draw();
  };
  canvas.addEventListener("pointermove", ({ clientX }) => {
    const share = (clientX - canvas.getBoundingClientRect().left - MARGIN.left) / (canvas.clientWidth - MARGIN.left - MARGIN.right);
    point(shown && shown.from + share * (shown.to - shown.from));
  });
  canvas.addEventListener("keydown", (event) => {
    const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!way || !shown) return;
    event.preventDefault();
    point(Math.min(shown.to, Math.max(shown.starts[0], cursor === undefined ? shown.to : cursor + way * shown.step)));
  });
  // A screen reader hears the legend only while its chart is being read.
  canvas.addEventListener("focus", () => legend.setAttribute("aria-live", "polite"));
  canvas.addEventListener("blur", () => legend.removeAttribute("aria-live"));
  ["pointerleave", "blur"].forEach((name) => canvas.addEventListener(name, () => point(undefined)));
  new ResizeObserver(draw).observe(canvas);
  return (plot) => {
    shown = plot;
    draw();
  };
}
