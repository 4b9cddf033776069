// Explaining and purging: from the two forms, and from the buttons beside each URL.

import { chosenSite } from "./address.js";
import { Refusal, ask } from "./api.js";
import { find, html, onSubmit, patch, prose, theirs } from "./dom.js";
import { explanation } from "./explanation.js";
import { counted, sentence } from "./words.js";

/** The same purge again within this time is the second half of a double click. */
const DOUBLE_CLICK_MS = 1000;
const ACTION_TIMEOUT_SECONDS = 120;
/** How the edge shows the value of a parameter that looks like a secret. */
const HIDDEN_VALUE = "=***";

/** @type {WeakMap<Element, object>} */
const latestAsked = new WeakMap();
let lastPurge = { body: "", until: 0 };

/**
 * The buttons for a request that is shown. `like` is the token of its reason. Without a `site`, the URL's host decides.
 * @type {(seen: { url: string, site?: string, method?: string, like?: string, client?: string, headers?: string[] }) => HTMLElement}
 */
export const actionsFor = (seen) =>
  html("span", { class: "actions" }, ...["Explain", "Purge"].map((action) =>
    html("button", { class: "quiet", "data-action": action, "data-about": JSON.stringify(seen), "aria-label": `${action} ${seen.url}` }, action)));

/**
 * Each selector of a purge, as its kind and its text.
 * @type {(purge: import("./api.js").Json) => [string, string][]}
 */
export const selectorsOf = (purge) =>
  Object.entries({ tags: "tag", urls: "URL", prefixes: "prefix", hosts: "host", links_to: "links to" }).flatMap(([field, kind]) =>
    (purge[field] ?? []).map((/** @type {string} */ text) => [kind, text]));

/** @type {(purge: import("./api.js").Json) => HTMLElement} */
function described(purge) {
  const parts = selectorsOf(purge).flatMap(([kind, text], at) => [`${at ? ", " : ""}the ${kind} `, theirs(text)]);
  return html("span", {}, purge.all && "everything", ...parts, purge.site && ` on the site ${purge.site}`);
}

/**
 * Shows a sign of work, and then the result, unless something else has been asked in that place since.
 * @type {(place: HTMLElement, working: string, unanswered: string, work: () => Promise<import("./dom.js").Child[]>) => Promise<void>}
 */
async function showIn(place, working, unanswered, work) {
  const turn = {};
  latestAsked.set(place, turn);
  patch(place, html("p", { class: "faint" }, working));
  const result = await work().catch((error) => [
    html("p", { class: "alert" }, error instanceof Refusal ? prose(sentence(error.message)) : unanswered),
  ]);
  if (latestAsked.get(place) !== turn) return;
  const { top } = place.getBoundingClientRect();
  patch(place, ...result);
  // On a phone, the answer to a form may begin just below the screen.
  if (top > 0 && top < 1.25 * innerHeight) place.firstElementChild?.scrollIntoView({ block: "nearest" });
}

/** @type {(place: HTMLElement, question: import("./api.js").Json) => Promise<void>} */
const explain = (place, question) =>
  showIn(place, "Explaining…", "The edge did not answer.", async () => [
    ...explanation(await ask("explain", ACTION_TIMEOUT_SECONDS, { ...question, site: question.site || chosenSite() || undefined })),
    question.url.includes(HIDDEN_VALUE) && html("p", { class: "warning" }, "A value in this URL is hidden, so the real URL may fare otherwise."),
    !question.method && place.id !== "explanation" &&
      html("p", { class: "faint" }, "That row names only the URL, so this explains a GET with no cookies. The live requests can explain one request as it was."),
    !["GET", "HEAD"].includes(question.method ?? "GET") && !question.body &&
      html("p", { class: "faint" }, "It was asked without a body. Under ", prose("`cache_post` or `graphql`"), " the body decides, so give it in the form for Explain."),
  ]);

/** @type {(answer: import("./api.js").Json) => import("./dom.js").Child[]} */
function receipt(answer) {
  const { matched, unconfirmed, widened } = answer;
  const isInFleet = !find("#nodes").hidden;
  const count = matched ? `It matched ${counted(matched, "stored object")}.` : "The cache is too large to tell at once whether it matched anything.";
  /** @type {(hint: import("./api.js").Json) => import("./dom.js").Child[]} */
  const hint = ({ text, instead }) => [
    html("p", { class: "warning" }, prose(text)),
    instead && html("button", { class: "quiet", "data-action": "Instead", "data-about": JSON.stringify(instead) }, "Purge ", described(instead)),
  ];
  return [
    matched === 0
      ? html("p", { class: "warning" }, html("strong", {}, "Nothing matched", answer.site && ` on the site ${answer.site}`, isInFleet && ", on this node", "."))
      : html("p", {}, html("strong", {}, answer.soft ? "Marked as stale " : "Purged ", described(answer), "."), ` ${count}`),
    ...(answer.hints ?? []).flatMap(hint),
    matched === 0 && isInFleet && html("p", {}, "It has gone to the other nodes too, which may have had a match."),
    widened && html("p", { class: "warning" }, prose(sentence(widened))),
    unconfirmed && html("p", { class: "alert" }, `It is not confirmed by ${unconfirmed.join(", ")}.`),
  ];
}

/**
 * Asks first if the purge takes a whole site or host.
 * @type {(body: import("./api.js").Json) => Promise<boolean>}
 */
async function isMeant(body) {
  const isRoot = (/** @type {string} */ prefix) => /^([a-z]+:\/\/)?([^/]*[.:][^/]*|localhost)?\/?\*?$/i.test(prefix);
  if (!body.all && !body.hosts && !body.prefixes?.some(isRoot)) return true;
  const dialog = /** @type {HTMLDialogElement} */ (find("#confirm"));
  patch(find("#question"), "Purge ", !body.all && "everything under ", described(body), body.all && !body.site && " on every site", "?");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "yes";
}

/** @type {(place: HTMLElement, body: import("./api.js").Json) => Promise<void>} */
async function purge(place, body) {
  const attempt = { body: JSON.stringify(body), until: Infinity };
  if ((lastPurge.body === attempt.body && performance.now() < lastPurge.until) || !(await isMeant(body))) return;
  lastPurge = attempt;
  const unanswered = "The edge did not answer, so the purge may not be in force. It is safe to send it again.";
  await showIn(place, "Purging…", unanswered, async () => receipt(await ask("purge", ACTION_TIMEOUT_SECONDS, body)));
  attempt.until = performance.now() + DOUBLE_CLICK_MS;
}

/**
 * A star in a path is a real one here. With a value hidden, only a purge of the path is sure to reach the URL.
 * @type {(url: string) => string}
 */
const purgeable = (url) => (url.includes(HIDDEN_VALUE) ? url.split("?")[0] : url).replace(/^[^?]*/, (path) => path.replaceAll("*", "%2A"));

/** @type {(title: string) => HTMLElement} */
function openAnswer(title) {
  patch(find("#answer-title"), title);
  /** @type {HTMLDialogElement} */ (find("#answer")).showModal();
  return find("#answer-body");
}

document.addEventListener("click", (event) => {
  const button = event.target instanceof Element ? event.target.closest("button") : null;
  // The second half of a double click may land on a button that the first has brought up.
  if (event.detail > 1 && (button?.dataset.action || button?.closest("dialog, #purge"))) return event.preventDefault();
  const action = button?.dataset.action;
  const about = JSON.parse(button?.dataset.about ?? "{}");
  if (action === "Explain") explain(openAnswer("Explanation"), about);
  if (action === "Purge") purge(openAnswer("Purge"), { urls: [purgeable(about.url)], site: about.site });
  if (action === "Instead") purge(button?.closest(".result") ?? find("#purged"), { ...about, count: true });
});

find("#purge select").addEventListener("change", ({ target }) => {
  const kind = /** @type {HTMLSelectElement} */ (target).value;
  const placeholder = { tags: "article-7, home", urls: "https://example.com/page", prefixes: "/blog/", hosts: "example.com", links_to: "/blog/hello" }[kind] ?? "";
  Object.assign(find("#purge [name=what]"), { placeholder, disabled: kind === "all" });
});

onSubmit("#explain", ({ url, header, client, login, method, body }) => {
  const authorization = login && `Authorization: Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(login)))}`;
  const question = { url, headers: [header, authorization], client: client || undefined, method: method || undefined, body: body || undefined };
  explain(find("#explanation"), question);
});

onSubmit("#purge", ({ kind, what = "", soft, count }) => {
  // A URL may have a comma in it. So may a tag, but the edge then stores its parts as tags too.
  const isList = kind === "hosts" || (kind === "tags" && !what.includes("/"));
  const texts = isList ? what.split(",").map((text) => text.trim()) : [what];
  purge(find("#purged"), { [kind]: kind === "all" || texts, soft: !!soft, count: !!count, site: chosenSite() || undefined });
});
