// Keeps the page up to date, and says so when it cannot.

import { addressFor, chosenSite, recall, remember } from "./address.js";
import { showAdvice } from "./advice.js";
import { keepingAim } from "./aim.js";
import { Refusal, ask, forSite } from "./api.js";
import { find, html, onSubmit, patch, prose } from "./dom.js";
import { showHealth, showVerdict } from "./health.js";
import { showRecords } from "./records.js";
import { showSlow } from "./slow.js";
import { stopWatching, watchAfresh } from "./tail.js";
import { showTraffic } from "./traffic.js";
import { ago, clock, sentence } from "./words.js";

const INTERVAL_MS = 2000;
const TIMEOUT_SECONDS = 4;

const [siteChoice, spanChoice] = ["#site", "#span"].map((id) => /** @type {HTMLSelectElement} */ (find(id)));
/** When the figures on the page were fetched. */
let fetched = 0;
let latestRefresh = 0;
/** @type {number | undefined} */
let nextRefresh;

/**
 * A restart stays in view until it is dismissed, since it has set every figure back.
 * @type {(stats: import("./api.js").Json) => void}
 */
function showRestart(stats) {
  const known = sessionStorage.getItem("started") ?? stats.started;
  sessionStorage.setItem("started", known);
  patch(find("#notice p"), `Restarted ${ago(stats.uptime_seconds)}. The figures and charts begin there.`);
  find("#notice").hidden = known === stats.started;
  find("#notice").dataset.started = stats.started;
}

/** @type {(stats: import("./api.js").Json, cluster: import("./api.js").Json) => void} */
function showHeader(stats, cluster) {
  patch(find("#about"), [`Version ${stats.version}`, cluster.node && `Node ${cluster.node}`, `Started ${ago(stats.uptime_seconds)}`].filter(Boolean).join(" · "));
  // The choice of a site is at the top, and out of sight when it matters most.
  const scope = stats.site ? `on the site ${stats.site}` : stats.site_names.length > 1 && "on every site";
  patch(find("#purge-scope"), scope);
  document.querySelectorAll(".scope").forEach((label) => patch(label, stats.site && scope));
  patch(siteChoice, ...["", ...stats.site_names].map((name) => html("option", { value: name }, name || "All sites")));
  if (siteChoice.value !== (stats.site ?? "")) siteChoice.value = stats.site ?? "";
  find("#site-choice").hidden = stats.site_names.length < 2 && !stats.site;
  find("#sign-out").hidden = sessionStorage.getItem("token") === null;
}

/** @type {(refusal?: string) => void} */
function signOut(refusal) {
  latestRefresh += 1;
  clearTimeout(nextRefresh);
  stopWatching();
  showVerdict(refusal ? "alert" : "", refusal && prose(sentence(refusal)));
  sessionStorage.removeItem("token");
  ["#status", "#shortcuts", "#sign-out", "#site-choice"].forEach((id) => (find(id).hidden = true));
  patch(find("#about"));
  find("#sign-in").hidden = false;
  /** @type {HTMLFormElement} */ (find("#sign-in")).reset();
  find("#sign-in input").focus();
}

/** @type {(error: unknown) => void} */
function showFailure(error) {
  if (error instanceof Refusal && [401, 403].includes(error.status)) {
    return signOut(sessionStorage.getItem("token") === null && error.status === 401 ? undefined : error.message);
  }
  // The site has gone in a reload, or its name was mistyped.
  if (error instanceof Refusal && error.status === 400 && chosenSite()) {
    find("#status").hidden = true;
    return showVerdict("warning", prose(sentence(error.message)), " ", html("a", { href: addressFor("") }, "See all sites"));
  }
  const trouble = error instanceof Refusal ? sentence(`the edge refuses: ${error.message}`) : "The edge does not answer.";
  showVerdict("alert", trouble, fetched > 0 && ` The figures below are old: they are from ${clock(fetched)}.`);
  find("#status").classList.add("old");
}

/** @type {() => Promise<void>} */
async function refresh() {
  const mine = (latestRefresh += 1);
  clearTimeout(nextRefresh);
  const paths = [forSite("stats", { probe: "true" }), forSite("history", { span: spanChoice.value }), forSite("top"), forSite("purges"), forSite("slow"), "cluster", "sizing"];
  const answers = await Promise.all(paths.map((path) => ask(path, TIMEOUT_SECONDS))).catch((error) => ({ error }));
  if (mine !== latestRefresh) return;
  nextRefresh = setTimeout(refresh, INTERVAL_MS);
  if ("error" in answers) return showFailure(answers.error);
  const [stats, steps, top, purges, slow, cluster, sizing] = answers;
  const isFirst = fetched === 0;
  fetched = Date.now();
  find("#status").classList.remove("old");
  [find("#status").hidden, find("#shortcuts").hidden, find("#sign-in").hidden] = [false, false, true];
  keepingAim(() => {
    showHeader(stats, cluster);
    showRestart(stats);
    showHealth(stats, cluster);
    showTraffic(stats, steps, top);
    showAdvice(stats, top, sizing);
    showSlow(slow);
    showRecords(purges);
  });
  // The browser has looked for the section in the address while all sections were hidden.
  if (isFirst) document.getElementById(location.hash.slice(1))?.scrollIntoView({ behavior: "instant" });
}

onSubmit("#sign-in", ({ token }) => {
  sessionStorage.setItem("token", token);
  watchAfresh();
  refresh();
});
find("#notice button").addEventListener("click", () => {
  sessionStorage.setItem("started", find("#notice").dataset.started ?? "");
  find("#notice").hidden = true;
});
find("#sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  // Nothing that was shown stays in the document.
  location.reload();
});
siteChoice.addEventListener("change", () => {
  remember("site", siteChoice.value);
  watchAfresh();
  refresh();
});
spanChoice.addEventListener("change", () => {
  remember("span", spanChoice.value);
  refresh();
});
// A browser slows the timers of a tab that is out of sight.
document.addEventListener("visibilitychange", () => document.hidden || find("#status").hidden || refresh());

spanChoice.value = recall("span");
spanChoice.value ||= "5m";
watchAfresh();
refresh();
