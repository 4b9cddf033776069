// Every choice and filter is kept in the page's address, so that a reload or a link shows the same.

import { fieldsOf, find } from "./dom.js";

/** @type {(name: string) => string} */
export const recall = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** @type {(name: string, value: string) => void} */
export function remember(name, value) {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  if (url.href !== location.href) history.replaceState(null, "", url);
}

/** @type {() => string} */
export const chosenSite = () => recall("site");

/**
 * This page with its filters, for another site or for all.
 * @type {(site: string) => string}
 */
export function addressFor(site) {
  const parameters = new URLSearchParams(location.search);
  if (site) parameters.set("site", site);
  else parameters.delete("site");
  return `?${parameters}`;
}

/**
 * Fills a form of filters from the address, and writes each change back before it calls `changed`.
 * @type {(selector: string, changed: () => void) => void}
 */
export function keepFilters(selector, changed) {
  const form = find(selector);
  for (const name of Object.keys(fieldsOf(form))) {
    const field = /** @type {HTMLInputElement} */ (find(`${selector} [name=${name}]`));
    field.value = recall(name);
    // A list shows nothing for a value that it does not have.
    field.value ||= "";
  }
  form.addEventListener("input", () => {
    Object.entries(fieldsOf(form)).forEach(([name, value]) => remember(name, value));
    changed();
  });
}
