// Live requests. The edge is asked for them only while somebody watches.

import { actionsFor } from "./actions.js";
import { Refusal, forSite, send } from "./api.js";
import { fieldsOf, find, html, onSubmit, patch, prose, theirs } from "./dom.js";
import { table } from "./table.js";
import { capital, clock, counted, duration, sentence } from "./words.js";

const KEPT_LINES = 200;
const REDRAW_MS = 300;

const showLines = table("#live", [["Time", "short"], ["Request", "main"], ["Client", "name"], ["Status", "number"], ["Outcome", "short"], ["Took", "number"], ["Actions", "buttons"]], 20);
/** @type {AbortController | undefined} */
let watching;

/** @type {(line: import("./api.js").Json) => import("./table.js").Row} */
function rowOf(line) {
  const url = `${line.scheme}://${line.host}${line.target}`;
  return [
    `${line.id} ${line.time}`,
    clock(line.time),
    html("div", {}, html("div", {}, theirs(line.method), " ", theirs(url)), line.cause && html("div", { class: "faint" }, prose(line.cause))),
    line.client,
    html("span", { class: line.status >= 500 ? "alert" : "" }, String(line.status)),
    capital(line.cache.toLowerCase()),
    duration(line.duration_ms),
    line.site && actionsFor(url),
  ];
}

/** @type {(text: string, level?: string) => void} */
const showState = (text, level = "faint") => patch(find("#tail-state"), html("span", { class: level }, prose(text)));

/**
 * Resolves when the edge ends its answer.
 * @type {(signal: AbortSignal) => Promise<void>}
 */
async function follow(signal) {
  const response = await send(forSite("tail", fieldsOf(find("#tail"))), signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let [lines, partial, dropped] = [/** @type {import("./api.js").Json[]} */ ([]), "", 0];
  const draw = () => showLines(lines.map(rowOf).reverse(), "No request has passed these filters yet.");
  const timer = setInterval(() => signal.aborted || draw(), REDRAW_MS);
  showState("Watching.");
  try {
    for (let piece; (piece = await reader?.read()) && !piece.done; ) {
      const texts = (partial + piece.value).split("\n");
      partial = texts.pop() ?? "";
      const fresh = texts.map((text) => JSON.parse(text));
      dropped += fresh.reduce((sum, line) => sum + (line.dropped ?? 0), 0);
      lines = [...lines, ...fresh.filter((line) => !line.dropped)].slice(-KEPT_LINES);
      if (dropped) showState(`Watching. Requests come faster than this page reads them, so it has missed ${counted(dropped, "request")}.`, "warning");
    }
    draw();
  } finally {
    clearInterval(timer);
  }
}

/** @type {() => void} */
export function stopWatching() {
  watching?.abort();
  watching = undefined;
  showState("Not watching.");
}

/** @type {() => Promise<void>} */
async function startWatching() {
  stopWatching();
  const mine = (watching = new AbortController());
  const error = await follow(mine.signal).catch((failure) => failure);
  if (watching !== mine) return;
  watching = undefined;
  showState(error instanceof Refusal ? sentence(error.message) : "The edge has hung up. Press Watch to go on.", "alert");
}

/**
 * Drops the lines that were for another site, and goes on watching if somebody was.
 * @type {() => void}
 */
export function watchAfresh() {
  showLines([], "");
  (watching ? startWatching : stopWatching)();
}

onSubmit("#tail", startWatching);
find("#stop").addEventListener("click", stopWatching);
