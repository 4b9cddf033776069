// What happened: every purge and delivery that the edge holds.

import { actionsFor, selectorsOf } from "./actions.js";
import { keepFilters } from "./address.js";
import { fieldsOf, find, html, onSubmit, prose, theirs } from "./dom.js";
import { table } from "./table.js";
import { capital, counted, dated, sentence } from "./words.js";

/** @type {Record<string, string>} */
const SENDERS = { api: "Admin API", "purge-method": "PURGE request", nats: "NATS", library: "Embedding program" };

const showRows = table("#purges", [["Time", "short"], ["From", "name"], ["Event", "name"], ["Result", "short"], ["What", "main"]], 10);
/** @type {import("./api.js").Json[]} */
let records = [];

/** @type {(source: string) => string} */
const senderOf = (source) => source.replace(/^\S+/, (word) => (Object.hasOwn(SENDERS, word) ? SENDERS[word] : capital(word)));

/**
 * A purge is green only if it is known to have reached something.
 * @type {(record: import("./api.js").Json) => [word: string, level: string]}
 */
function resultOf({ status, selectors: purge, matched, freed, notes }) {
  if (status !== "purged") return [capital(status), status === "refused" ? "alert" : "faint"];
  if (notes.some((/** @type {string} */ note) => /^(not confirmed by|applied on this node only)/.test(note))) return ["Not on every node", "warning"];
  if (matched > 0 || freed > 0) return [purge.soft ? "Marked as stale" : "Purged", "good"];
  if (matched === 0) return find("#nodes").hidden ? ["Nothing matched", "warning"] : ["Nothing matched on this node", "faint"];
  return [purge.soft ? "Marked as stale" : "Nothing freed", "faint"];
}

/**
 * A record's selectors, with each URL as it was sent where that is known.
 * @type {(record: import("./api.js").Json) => [string, string][]}
 */
const sentSelectors = ({ selectors: purge, urls }) =>
  selectorsOf({ ...purge, ...(urls.length > 0 && { urls: urls.map((/** @type {{ url: string }} */ { url }) => url) }) });

/** @type {(record: import("./api.js").Json) => HTMLElement} */
function whatOf(record) {
  const { selectors: purge, selectors_omitted: omitted, urls, matched, freed, notes } = record;
  const all = sentSelectors(record);
  const siteOf = (/** @type {string} */ url) => urls.find((/** @type {{ url: string }} */ sent) => sent.url === url)?.site ?? purge.site;
  const where = find("#nodes").hidden ? "" : " on this node";
  const tags = all.filter(([kind]) => kind === "tag").flatMap(([, tag], at) => [at > 0 && ", ", theirs(tag)]);
  // The record marks what it has cut, and that is no URL to act on.
  const places = all.filter(([kind]) => kind !== "tag").map(([kind, text]) =>
    html("div", {}, `${capital(kind)} `, theirs(text), " ", kind === "URL" && !text.endsWith("…") && actionsFor({ url: text, site: siteOf(text) })));
  const facts = [
    omitted > 0 && `And ${counted(omitted, "more selector")}.`,
    purge?.site && `On the site ${purge.site}.`,
    matched !== null && `It matched ${counted(matched, "stored object")}${where}.`,
    matched === null && freed > 0 && `It freed ${counted(freed, "object")}${where}.`,
    matched === null && freed === 0 && purge && !purge.soft && `It is in force, but nothing in memory${where} has been found to match.`,
    ...notes.map(sentence),
  ].filter(Boolean);
  const tagLine = tags.length > 0 && html("div", {}, tags.length > 2 ? "Tags " : "Tag ", ...tags);
  return html("div", {}, purge?.all && html("div", {}, "Everything"), tagLine, ...places, html("div", { class: "faint" }, prose(facts.join(" "))));
}

/** @type {(time: string) => string} */
const dayOf = (time) => new Date(Date.parse(time) - 60_000 * new Date(time).getTimezoneOffset()).toISOString().slice(0, 10);

/** @type {() => void} */
function showFiltered() {
  const { result, search, day } = fieldsOf(find("#purge-filters"));
  const matching = records.filter((record) => {
    const texts = [senderOf(record.source), record.event, ...sentSelectors(record).map(([, text]) => text), ...record.notes];
    const isFound = texts.join("\n").toLowerCase().includes(search.toLowerCase());
    return isFound && [record.status, ""].includes(result) && [dayOf(record.time), ""].includes(day);
  });
  showRows(matching.map((record) => [
    `${record.number} ${record.time}`,
    dated(record.time),
    senderOf(record.source),
    record.event && theirs(record.event),
    html("strong", { class: resultOf(record)[1] }, resultOf(record)[0]),
    whatOf(record),
  ]), records.length ? "No record passes these filters." : "There has been no purge or delivery since the start.");
}

/** @type {(answer: import("./api.js").Json) => void} */
export function showRecords(answer) {
  records = answer.purges;
  showFiltered();
}

keepFilters("#purge-filters", showFiltered);
onSubmit("#purge-filters", showFiltered);
