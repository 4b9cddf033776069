// How is it doing: the figures, the charts, the sites and the busiest URLs.

import { actionsFor } from "./actions.js";
import { addressFor } from "./address.js";
import { timeChart } from "./chart.js";
import { find, html, patch, theirs } from "./dom.js";
import { table } from "./table.js";
import { capital, counted, duration, number, percent, size } from "./words.js";

const PARTS = ["hits", "misses", "bypasses", "errors"];

const drawTraffic = timeChart("#traffic", 1, number);
const drawLoad = timeChart("#load", 1, number);
const drawLatency = timeChart("#latency", 10, duration);
const drawWaiting = timeChart("#waiting", 2, number);
const showSites = table("#sites", [["Site", "main"], ["Requests", "number"], ["Hits", "number"], ["Misses", "number"], ["Bypasses", "number"], ["Errors", "number"], ["Waiting", "number"], ["In memory", "number"]], 6);
const showHottest = table("#hottest", [["URL", "main"], ["Requests", "number"], ["Actions", "buttons"]], 5);

/** @type {(stats: import("./api.js").Json, steps: import("./api.js").Json[]) => void} */
function showFigures(stats, steps) {
  const counts = PARTS.map((part) => steps.reduce((sum, step) => sum + step[part], 0));
  const answers = counts.reduce((sum, count) => sum + count);
  /** @type {(name: string, value: string, kind?: string) => HTMLElement} */
  const figure = (name, value, kind = "") => html("div", {}, html("dt", { class: kind }, name), html("dd", {}, value));
  const shares = PARTS.map((part, at) => figure(capital(part), answers ? percent(counts[at] / answers) : "–", `key ${part}`));
  patch(find("#figures"), ...shares, figure("Answers", number(answers)), figure("Waiting now", number(stats.waiting)));

  const stored = stats.site ? size(stats.stored_bytes) : `${size(stats.memory_bytes)} of ${size(stats.memory_limit)}`;
  const disk = stats.disk ? ` On disk: ${counted(stats.disk.files, "file")}, ${size(stats.disk.bytes)} of ${size(stats.disk.limit)}.` : "";
  const totals = [counted(stats.requests, "request"), counted(stats.errors, "error"), `${size(stats.bytes_sent)} sent`];
  const evicted = stats.evictions ? ` ${counted(stats.evictions, "object")} evicted.` : "";
  patch(find("#totals"), `Since the start: ${totals.join(", ")}.`, ` In memory: ${counted(stats.objects, "object")}, ${stored}.`, evicted, disk);
}

/** @type {(stats: import("./api.js").Json, history: import("./api.js").Json) => void} */
function showCharts(stats, history) {
  /** @type {import("./api.js").Json[]} */
  const steps = history.steps;
  const [to, started, step] = [Date.parse(history.now), Date.parse(stats.started), 1000 * history.step_seconds];
  const starts = steps.map(({ time }) => Date.parse(time));
  // The first and the last step may be only partly gone through.
  const seconds = starts.map((start) => Math.max(2, (Math.min(start + step, to) - Math.max(start, started)) / 1000));
  /** @type {(...series: import("./chart.js").Series[]) => import("./chart.js").Plot} */
  const plot = (...series) => ({ from: to - 1000 * history.span_seconds, to, starts, step, series });
  /** @type {(name: string, colour: string, count: (step: import("./api.js").Json) => number) => import("./chart.js").Series} */
  const rate = (name, colour, count) => ({ name, colour, values: steps.map((one, at) => count(one) / seconds[at]) });
  drawTraffic(plot(...PARTS.map((part) => rate(capital(part), part, (one) => one[part]))));
  drawLoad(plot(
    rate("Not failed", "misses", (one) => Math.max(0, one.origin_fetches - one.origin_errors)),
    rate("Failed", "errors", (one) => one.origin_errors),
  ));
  const means = steps.map((one) => (one.origin_responses ? one.origin_micros / one.origin_responses / 1000 : null));
  drawLatency(plot({ name: "Until its first byte", colour: "misses", values: means }));
  drawWaiting(plot({ name: "Requests with no answer yet", colour: "bypasses", values: steps.map((one) => one.waiting) }));
}

/** @type {(stats: import("./api.js").Json, history: import("./api.js").Json, top: import("./api.js").Json) => void} */
export function showTraffic(stats, history, top) {
  showFigures(stats, history.steps);
  showCharts(stats, history);
  find("#sites").hidden = stats.sites.length < 2;
  showSites([...stats.sites].sort((a, b) => b.requests - a.requests).map((site) => [
    site.name,
    html("a", { href: addressFor(site.name) }, theirs(site.name)),
    number(site.requests),
    ...PARTS.map((part) => percent(site.shares[part])),
    number(site.waiting),
    size(site.stored_bytes),
  ]), "");
  showHottest(top.hottest.map((/** @type {import("./api.js").Json} */ { url, requests }) => [url, theirs(url), number(requests), actionsFor({ url })]), "No requests yet.");
}
