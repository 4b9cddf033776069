// The slowest recent requests, each with its cause and what to do about it.

import { find, html, patch, prose, theirs } from "./dom.js";
import { STEPS, actionsForLine, requestOf, statusOf, stepsOf } from "./request.js";
import { table } from "./table.js";
import { clock, duration, number } from "./words.js";

const showSlowest = table("#slow", [["Time", "short"], ["Request", "main"], ["Status", "number"], ["Took", "number"], ["Actions", "buttons"]], 6);

/** @type {(line: import("./api.js").Json) => HTMLElement} */
function slowRequest(line) {
  const { cause, advice } = STEPS[line.delay] ?? STEPS.edge;
  const ids = [["Request id", line.id], ["Trace id", line.trace_id], ["Client", line.client]].filter(([, id]) => id);
  return html("div", {},
    requestOf(line),
    html("div", {}, html("strong", { class: "delay" }, `${cause}.`), " ", prose(advice)),
    stepsOf(line),
    html("div", { class: "steps" }, ...ids.flatMap(([name, id]) => [html("span", {}, `${name} `, theirs(id)), " "])));
}

/**
 * Puts the slowest request of each cause first, so that one cause cannot push the others out of view.
 * @type {(lines: import("./api.js").Json[]) => import("./api.js").Json[]}
 */
function eachCauseFirst(lines) {
  const firsts = lines.filter((line, at) => lines.findIndex(({ delay }) => delay === line.delay) === at);
  return [...firsts, ...lines.filter((line) => !firsts.includes(line))];
}

/** @type {(slow: import("./api.js").Json) => void} */
export function showSlow({ requests, threshold_ms: threshold, window_seconds: seconds }) {
  const span = `in the last ${number(seconds / 60)} minutes`;
  patch(find("#slow h3 small"), `over ${duration(threshold)} ${span}, the worst of each cause first`);
  showSlowest(eachCauseFirst(requests).map((line) => [
    `${line.id} ${line.time}`,
    clock(line.time),
    slowRequest(line),
    statusOf(line),
    duration(line.duration_ms),
    actionsForLine(line),
  ]), `No request has taken ${duration(threshold)} ${span}.`);
}
