// One request in a table: what it asked for, and where its time went.

import { actionsFor } from "./actions.js";
import { html, theirs } from "./dom.js";
import { duration } from "./words.js";

/**
 * The steps that take time, by the token that `delay` names them with. Each but the edge's own has a field `TOKEN_ms`.
 * @type {Record<string, { name: string, cause: string, advice: string }>}
 */
export const STEPS = {
  queue: {
    name: "In the queue",
    cause: "A full queue",
    advice: "The origin already had as many requests as it may be sent, so this one waited at the edge for its turn. " +
      "Cache or speed up the pages that keep the origin busy, or raise `max_fetches` if it can bear more.",
  },
  connect: {
    name: "Connecting",
    cause: "A slow connection to the origin",
    advice: "Opening the connection took the time, before the request was sent. " +
      "Check DNS, TLS and the network between the edge and the origin, and that the origin accepts connections promptly.",
  },
  origin: {
    name: "At the origin",
    cause: "A slow origin",
    advice: "The origin had the request, and was slow to answer it. Look for the cause in the application, or cache the page for longer.",
  },
  wait: {
    name: "Waiting for another's fetch",
    cause: "Another request's fetch",
    advice: "The same URL was being fetched already, by another request or another node, so this request waited for that answer. The request that began the fetch shows why it was slow. " +
      "With `stale-while-revalidate`, visitors get the old copy meanwhile.",
  },
  visitor: {
    name: "With the visitor",
    cause: "A slow visitor",
    advice: "The visitor was slow to send the request or to take the response. The edge and the origin need no change, though a smaller response would help.",
  },
  edge: {
    name: "In the edge",
    cause: "The edge itself",
    advice: "The time went on none of the other steps. Check the machine's CPU and disk.",
  },
};

/** @type {(line: import("./api.js").Json) => string} */
const urlOf = (line) => `${line.scheme}://${line.host}${line.target}`;

/** @type {(line: import("./api.js").Json) => HTMLElement} */
export const requestOf = (line) => html("div", {}, theirs(line.method), " ", theirs(urlOf(line)));

/** @type {(line: import("./api.js").Json) => HTMLElement} */
export const statusOf = (line) => html("span", { class: line.status >= 500 ? "alert" : "" }, String(line.status));

/** @type {(line: import("./api.js").Json) => import("./dom.js").Child} */
export function actionsForLine(line) {
  const { site, method, reason, client, user_agent: agent } = line;
  // Rules may look at the User-Agent. The edge takes a header only if it is plain text.
  const headers = agent && /^[ -~]+$/.test(agent) ? [`User-Agent: ${agent}`] : [];
  return site && actionsFor({ url: urlOf(line), site, method, like: reason, client, headers });
}

/**
 * The time of each step that happened, with the longest in bold, and the origin that answered.
 * @type {(line: import("./api.js").Json) => import("./dom.js").Child}
 */
export function stepsOf(line) {
  const steps = Object.entries(STEPS).filter(([token]) => typeof line[`${token}_ms`] === "number").map(([token, { name }]) =>
    html(token === line.delay ? "strong" : "span", {}, `${name} ${duration(line[`${token}_ms`])}`));
  const origin = line.origin && html("span", {}, "Origin ", theirs(line.origin),
    line.failed_origin && html("span", {}, ", after a failed try at ", theirs(line.failed_origin)));
  return (steps.length > 0 || origin) && html("div", { class: "steps" }, ...steps.flatMap((step) => [step, " "]), origin);
}
