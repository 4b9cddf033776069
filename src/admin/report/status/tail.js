// Live requests. The edge is asked for them only while somebody watches.

import { keepFilters, recall, remember } from "./address.js";
import { Refusal, forSite, send } from "./api.js";
import { fieldsOf, find, html, onSubmit, patch, prose } from "./dom.js";
import { actionsForLine, requestOf, statusOf, stepsOf } from "./request.js";
import { table } from "./table.js";
import { capital, clock, counted, duration, sentence } from "./words.js";

const KEPT_LINES = 200;
const REDRAW_MS = 300;
/** A changed filter applies once typing has paused for this long. */
const TYPING_MS = 400;
const RECONNECT_MS = 2000;

const showLines = table("#live", [["Time", "short"], ["Request", "main"], ["Client", "name"], ["Status", "number"], ["Outcome", "short"], ["Took", "number"], ["Actions", "buttons"]], 20);
/** @type {AbortController | undefined} */
let watching;
/** @type {number | undefined} */
let nextStart;
/** Oldest first. @type {import("./api.js").Json[]} */
let lines = [];

/** @type {(line: import("./api.js").Json) => import("./table.js").Row} */
const rowOf = (line) => [
  `${line.id} ${line.time}`,
  clock(line.time),
  html("div", {}, requestOf(line), line.cause && html("div", { class: "faint" }, prose(line.cause)), stepsOf(line)),
  line.client,
  statusOf(line),
  capital(line.cache.toLowerCase()),
  duration(line.duration_ms),
  actionsForLine(line),
];

/** @type {(text: string, level?: string) => void} */
const showState = (text, level = "faint") => patch(find("#tail-state"), html("span", { class: level }, prose(text)));

/**
 * Resolves when the edge ends its answer.
 * @type {(signal: AbortSignal) => Promise<void>}
 */
async function follow(signal) {
  const response = await send(forSite("tail", fieldsOf(find("#tail"))), signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  let dropped = 0;
  const draw = () => showLines(lines.map(rowOf).reverse(), "No request has passed these filters yet.");
  const timer = setInterval(() => signal.aborted || draw(), REDRAW_MS);
  showState("Watching.");
  try {
    for (let piece; (piece = await reader?.read()) && !piece.done && !signal.aborted; ) {
      const texts = (partial + piece.value).split("\n");
      partial = texts.pop() ?? "";
      const fresh = texts.map((text) => JSON.parse(text));
      dropped += fresh.reduce((sum, line) => sum + (line.dropped ?? 0), 0);
      lines = [...lines, ...fresh.filter((line) => !line.dropped)].slice(-KEPT_LINES);
      if (dropped) showState(`Watching. Requests come faster than this page reads them, so it has missed ${counted(dropped, "request")}.`, "warning");
    }
    if (!signal.aborted) draw();
  } finally {
    clearInterval(timer);
  }
}

/** @type {() => void} */
export function stopWatching() {
  clearTimeout(nextStart);
  watching?.abort();
  watching = undefined;
  showState("Not watching.");
}

/** @type {() => Promise<void>} */
async function startWatching() {
  clearTimeout(nextStart);
  watching?.abort();
  const mine = (watching = new AbortController());
  const error = await follow(mine.signal).catch((failure) => failure);
  if (watching !== mine) return;
  if (error instanceof Refusal && error.status < 500) return showState(sentence(error.message), "alert");
  showState(`${error instanceof Refusal ? sentence(error.message) : "The edge has hung up."} Trying again…`, "alert");
  nextStart = setTimeout(startWatching, RECONNECT_MS);
}

/**
 * Drops the lines that passed other filters, and goes on watching if somebody was.
 * @type {(delay?: number) => void}
 */
export function watchAfresh(delay = 0) {
  stopWatching();
  lines = [];
  showLines([], "");
  if (!recall("watch")) return;
  showState("Starting to watch…");
  nextStart = setTimeout(startWatching, delay);
}

keepFilters("#tail", () => watchAfresh(TYPING_MS));
onSubmit("#tail", () => {
  remember("watch", "1");
  startWatching();
});
find("#stop").addEventListener("click", () => {
  remember("watch", "");
  stopWatching();
});
