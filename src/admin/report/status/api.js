// Asking the admin API. The token is kept until the tab is closed.

import { chosenSite } from "./address.js";

/** @typedef {Record<string, any>} Json */

/** The edge has answered with an error. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {(path: string, parameters?: Record<string, string>) => string} */
export const forSite = (path, parameters = {}) => `${path}?${new URLSearchParams({ site: chosenSite(), ...parameters })}`;

/** @type {(path: string, signal: AbortSignal, body?: Json) => Promise<Response>} */
export async function send(path, signal, body) {
  const token = sessionStorage.getItem("token");
  // A header is bytes, and `fetch` throws on a character that is not one.
  const bytes = Array.from(new TextEncoder().encode(token ?? ""), (byte) => String.fromCharCode(byte < 32 || byte === 127 ? 32 : byte));
  const headers = { "selvedge-count-if-quick": "1", ...(token ? { authorization: `Bearer ${bytes.join("")}` } : {}) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), cache: "no-store", signal });
  if (response.ok) return response;
  throw new Refusal(response.status, (await response.json()).error);
}

/** @type {(path: string, seconds: number, body?: Json) => Promise<Json>} */
export const ask = async (path, seconds, body) => (await send(path, AbortSignal.timeout(1000 * seconds), body)).json();
