// What happened: every purge and delivery that the edge holds.

import { actionsFor, selectorsOf } from "./actions.js";
import { fieldsOf, find, html, onSubmit, prose, theirs } from "./dom.js";
import { table } from "./table.js";
import { capital, counted, dated, sentence } from "./words.js";

/** @type {Record<string, string>} */
const SENDERS = { api: "Admin API", "purge-method": "PURGE request", nats: "NATS", library: "Embedding program" };
/** @type {Record<string, string>} */
const RESULT_LEVELS = { purged: "good", ignored: "faint", refused: "alert" };

const showRows = table("#purges", [["Time", "short"], ["From", "name"], ["Event", "name"], ["Result", "short"], ["What", "main"]], 10);
/** @type {import("./api.js").Json[]} */
let records = [];

/** @type {(source: string) => string} */
const senderOf = (source) => source.replace(/^\S+/, (word) => (Object.hasOwn(SENDERS, word) ? SENDERS[word] : capital(word)));

/** @type {(record: import("./api.js").Json) => HTMLElement} */
function whatOf({ selectors: purge, selectors_omitted: omitted, freed, notes }) {
  const all = selectorsOf(purge ?? {});
  const tags = all.filter(([kind]) => kind === "tag").flatMap(([, tag], at) => [at > 0 && ", ", theirs(tag)]);
  // The record marks what it has cut, and that is no URL to act on.
  const places = all.filter(([kind]) => kind !== "tag").map(([kind, text]) =>
    html("div", {}, `${capital(kind)} `, theirs(text), " ", kind === "URL" && !text.endsWith("…") && actionsFor(text)));
  const facts = [
    omitted > 0 && `And ${counted(omitted, "more selector")}.`,
    purge?.site && `On the site ${purge.site}.`,
    purge?.soft && "Only marked as stale.",
    freed > 0 && `It freed ${counted(freed, "object")}.`,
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
    const texts = [senderOf(record.source), record.event, ...selectorsOf(record.selectors ?? {}).map(([, text]) => text), ...record.notes];
    const isFound = texts.join("\n").toLowerCase().includes(search.toLowerCase());
    return isFound && [record.status, ""].includes(result) && [dayOf(record.time), ""].includes(day);
  });
  showRows(matching.map((record) => [
    `${record.number} ${record.time}`,
    dated(record.time),
    senderOf(record.source),
    record.event && theirs(record.event),
    html("strong", { class: RESULT_LEVELS[record.status] }, capital(record.status)),
    whatOf(record),
  ]), records.length ? "No record passes these filters." : "There has been no purge or delivery since the start.");
}

/** @type {(answer: import("./api.js").Json) => void} */
export function showRecords(answer) {
  records = answer.purges;
  showFiltered();
}

find("#purge-filters").addEventListener("input", showFiltered);
onSubmit("#purge-filters", showFiltered);
