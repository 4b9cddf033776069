// Figures and times as people read them.

/** @type {(value: number) => string} */
export const number = (value) =>
  value.toLocaleString("en", value > 0 && value < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @type {(count: number, one: string, many?: string) => string} */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/**
 * A share that is nearly none or all is not rounded to that.
 * @type {(share: number) => string}
 */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${(100 * share).toLocaleString("en", { maximumFractionDigits: 1 })}%`;
}

/** @type {(bytes: number) => string} */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(millis: number) => string} */
export const duration = (millis) => (millis < 1000 ? `${number(millis)} ms` : `${number(millis / 1000)} s`);

/** @type {(seconds: number) => string} */
export function ago(seconds) {
  const [unit, name] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 172_800 ? [3600, "h"] : [86_400, "days"];
  return `${Math.floor(seconds / unit)} ${name} ago`;
}

/** @type {(time: string | number, style?: "short" | "medium") => string} */
export const clock = (time, style = "medium") => new Date(time).toLocaleTimeString("en-GB", { timeStyle: style });

/** @type {(time: string) => string} */
export const dated = (time) => `${new Date(time).toLocaleDateString("en-GB", { dateStyle: "medium" })}, ${clock(time)}`;

/** @type {(text: string) => string} */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * The API's messages are written to follow a colon.
 * @type {(text: string) => string}
 */
export const sentence = (text) => capital(text) + (/[.?…]$/.test(text) ? "" : ".");

/** The edge words its advice for the command line. This is how each piece of that reads on the page. */
const COMMANDS = {
  " (--prefix)": "",
  "`explain -H 'Cookie: ...'`": "Explain with the request header `Cookie: ...`",
  "`explain --client ADDRESS`": "Explain with a visitor's address",
  "`explain --user NAME:PASSWORD`": "Explain with a name and password",
  "Run `selvedge explain` on": "Use Explain on",
  "`selvedge explain`": "Explain",
  "`explain`": "Explain",
};

/**
 * What the edge quotes is left as it is.
 * @type {(text: string) => string}
 */
export const withoutCommands = (text) =>
  text.split(/("(?:[^"\\]|\\.)*")/).map((part, index) =>
    (index % 2 ? part : Object.entries(COMMANDS).reduce((said, [command, words]) => said.replaceAll(command, words), part))).join("");
