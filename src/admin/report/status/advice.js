// What should I change: what costs the origin most, and what more memory would buy.

import { actionsFor } from "./actions.js";
import { frame } from "./chart.js";
import { find, html, patch, prose, svg, theirs } from "./dom.js";
import { table } from "./table.js";
import { duration, number, percent, size } from "./words.js";

const showCauses = table("#causes", [["Cause", "main"], ["Requests", "number"], ["Origin time", "number"]], 4);
const showCostliest = table("#costliest", [["URL", "main"], ["Requests", "number"], ["Origin time", "number"], ["Actions", "buttons"]], 5);
const showCookies = table("#cookies", [["Cookie", "main"], ["Requests", "number"]], 5);
const [curveCanvas, curveAdvice] = [svg("svg", { role: "img" }), html("p")];
find("#sizing").append(curveCanvas, curveAdvice);
let drawCurve = () => {};
new ResizeObserver(() => drawCurve()).observe(curveCanvas);

/** @typedef {{ memory: number, hit_ratio: number }} Point */

/** @type {(advice: import("./api.js").Json, now: Point) => string} */
function adviceOn({ verdict, point, may_gain_more: mayGainMore }, now) {
  if (verdict === "enough") {
    return `More memory would buy nothing.${point.memory < now.memory ? ` So far, ${size(point.memory)} would have done as well.` : ""}`;
  }
  const gain = `Raising \`cache.memory\` to ${size(point.memory)} would take the hit ratio from ${percent(now.hit_ratio)} to about ${percent(point.hit_ratio)}.`;
  return `${gain} ${mayGainMore ? "It is not known yet where the gain ends, so more may be better still." : "The gain ends there."}`;
}

/** @type {(curve: Point[], now: Point, isKnown: boolean) => void} */
function curveChart(curve, now, isKnown) {
  if (!curveCanvas.clientWidth) return;
  const { left, right, y, marks } = frame(curveCanvas, 1, percent);
  const x = (/** @type {number} */ at) => left + ((at + 0.5) / curve.length) * (right - left);
  const isNarrow = right - left < 56 * curve.length;
  const labels = curve.map((point, at) => {
    const label = isNarrow ? size(point.memory).replace(/ (.)iB/, "$1") : size(point.memory);
    return svg("text", { x: x(at), y: y(0) + 17, "text-anchor": "middle", class: point === now ? "value" : "" }, label);
  });
  const today = x(curve.indexOf(now));
  const points = curve.flatMap(({ hit_ratio: ratio }, at) => [
    svg("circle", { class: "hits", cx: x(at), cy: y(ratio), r: 4 }),
    svg("text", { class: "value", x: x(at), y: y(ratio) + (ratio > 0.8 ? 18 : -9), "text-anchor": "middle" }, `${Math.round(100 * ratio)}%`),
  ]);
  const line = svg("path", { class: "line hits", d: `M${curve.map((point, at) => [x(at), y(point.hit_ratio)]).join("L")}` });
  const mark = [svg("line", { class: "grid", x1: today, x2: today, y1: y(1), y2: y(0) }), svg("text", { x: today, y: y(1) - 6, "text-anchor": "middle" }, "now")];
  patch(curveCanvas, ...marks, ...labels, ...mark, ...(isKnown ? [line, ...points] : []));
  curveCanvas.setAttribute("aria-label", isKnown ? curve.map((point) => `${percent(point.hit_ratio)} with ${size(point.memory)}`).join(", ") : "No estimate yet");
}

/** @type {(stats: import("./api.js").Json, top: import("./api.js").Json, sizing: import("./api.js").Json) => void} */
export function showAdvice(stats, top, sizing) {
  showCauses(top.reasons.map((/** @type {import("./api.js").Json} */ item) => [
    item.reason,
    html("div", {}, html("div", {}, prose(item.cause)), item.fix && html("div", { class: "faint" }, prose(item.fix))),
    number(item.requests),
    duration(item.origin_ms),
  ]), "No request has reached the origin yet.");
  showCostliest(top.costliest.map((/** @type {import("./api.js").Json} */ item) => [
    `${item.reason} ${item.method} ${item.url}`,
    html("div", {}, html("div", {}, item.method !== "GET" && theirs(`${item.method} `), theirs(item.url)), html("div", { class: "faint" }, prose(item.cause))),
    number(item.requests),
    duration(item.origin_ms),
    actionsFor({ url: item.url, method: item.method, like: item.reason }),
  ]), "No request has reached the origin yet.");
  find("#cookies").hidden = !top.cookies.length;
  showCookies(top.cookies.map((/** @type {import("./api.js").Json} */ { name, requests }) => [name, theirs(name), number(requests)]), "");

  /** @type {Point[]} */
  const curve = sizing.curve;
  const now = curve.find((point) => point.memory === sizing.memory) ?? curve[0];
  const isKnown = sizing.advice.verdict !== "too-early";
  (drawCurve = () => curveChart(curve, now, isKnown))();
  if (!isKnown) {
    return patch(curveAdvice, "It is too early to tell. ", html("span", { class: "faint" }, "A first request misses at any size, so this needs a thousand requests, and time for visitors to come back to the same pages."));
  }
  const counts = `It counts ${stats.disk ? "hits from memory, not from disk, among " : "only "}the requests that were not bypassed.`;
  const advice = sizing.ignores_site_memory
    ? "Some sites have `memory` of their own, which this curve does not know of. One whose objects are being evicted may gain from more, even if the curve is flat."
    : adviceOn(sizing.advice, now);
  patch(curveAdvice, prose(advice), html("span", { class: "faint" }, ` ${counts}`));
}
