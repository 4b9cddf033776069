// Is anything wrong: the troubles, the origins and the nodes.

import { find, html, patch, prose, theirs } from "./dom.js";
import { table } from "./table.js";
import { ago, capital, counted, number, percent, sentence } from "./words.js";

/** @type {Record<string, [word: string, level: string]>} */
const STATES = {
  up: ["Up", "good"],
  unchecked: ["Unchecked", "faint"],
  unknown: ["Unknown", "faint"],
  failing: ["Failing", "alert"],
  hanging: ["Not answering", "alert"],
  slow: ["Slow", "warning"],
  down: ["Down", "alert"],
  untested: ["Untested since it failed", "warning"],
  "cut-off": ["Out of touch", "alert"],
  silent: ["Silent", "alert"],
  untrusted: ["Has another secret", "warning"],
  "not-serving": ["Not taking peers' requests", "warning"],
  unreachable: ["Unreachable", "warning"],
};

const showOrigins = table("#origins", [["Origin", "main"], ["Site", "name"], ["State", "short"], ["Waiting", "number"], ["Failed in the last minute", "number"], ["Last answer", "short"], ["Last failure", "name"]], 6);
const showNodes = table("#nodes", [["Node", "main"], ["State", "short"], ["Placement", "short"], ["Share of keys", "number"], ["Behind by", "number"]], 6);

/** @type {(state: string) => HTMLElement} */
const stateOf = (state) => html("strong", { class: STATES[state]?.[1] ?? "warning" }, STATES[state]?.[0] ?? capital(state));

/** @type {(list: import("./api.js").Json[]) => import("./api.js").Json[]} */
function unwellFirst(list) {
  const rank = (/** @type {import("./api.js").Json} */ { state }) => ["unchecked", "up"].indexOf(state);
  return [...list].sort((a, b) => rank(a) - rank(b));
}

/** @type {(origin: import("./api.js").Json) => HTMLElement} */
const originState = ({ state, takes_connections: takesConnections }) =>
  html("span", {}, stateOf(state), state === "unchecked" && takesConnections && html("span", { class: "faint" }, ", but takes connections"));

/**
 * The line that stays in view. The tab's title says it too.
 * @type {(level: string, ...text: import("./dom.js").Child[]) => void}
 */
export function showVerdict(level, ...text) {
  patch(find("#verdict"), ...text);
  Object.assign(find("#verdict"), { className: level, hidden: !level });
  document.title = ["alert", "warning"].includes(level) ? `${capital(level)}: Selvedge` : "Selvedge";
}

/** @type {(stats: import("./api.js").Json, cluster: import("./api.js").Json) => void} */
export function showHealth(stats, cluster) {
  /** @type {import("./api.js").Json[]} */
  const [worst, ...others] = stats.troubles;
  if (worst) {
    showVerdict(worst.level, `${worst.title}. `, html("a", { href: "#wrong" }, others.length ? `See this and ${others.length} more` : "See why"));
  } else {
    showVerdict("good", stats.site ? `Nothing is wrong with ${stats.site}.` : "Nothing is wrong.");
  }
  patch(find("#troubles"), ...stats.troubles.map((/** @type {import("./api.js").Json} */ { level, title, detail }) =>
    html("li", { class: level, "data-key": title }, html("strong", {}, title), html("p", {}, prose(detail)))));

  showOrigins(unwellFirst(stats.origins).map((origin) => [
    `${origin.site} ${origin.url}`,
    theirs(origin.url),
    origin.site,
    originState(origin),
    number(origin.waiting),
    number(origin.recent_failures),
    origin.last_answer_seconds_ago === null ? "None yet" : ago(origin.last_answer_seconds_ago),
    origin.last_failure && prose(sentence(`${ago(origin.last_failure.seconds_ago)}: ${origin.last_failure.cause}`)),
  ]), "The edge answers everything itself.");

  find("#nodes").hidden = !cluster.name;
  showNodes(unwellFirst(cluster.members).map((member) => [
    member.node,
    theirs(member.node + (member.node === cluster.node ? " (this one)" : "")),
    // A node that is cut off hears nothing of the others.
    stateOf(cluster.fault ? (member.node === cluster.node ? "cut-off" : "unknown") : member.state),
    member.placement,
    member.spare ? "Spare" : percent(member.share),
    member.lag === null || cluster.fault ? "Unknown" : counted(member.lag, "entry", "entries"),
  ]), "No member is known.");
}
