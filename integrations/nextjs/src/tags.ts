// The names that responses and purges share.

/** On every response but build output and images. */
export const EVERYTHING = "next";
/** On responses whose tags are not known. Every purge names it. */
export const UNKNOWN = "next-any";

/** Past this, a proxy between Next.js and the edge might refuse the response. */
const MAX_HEADER_BYTES = 3000;

/** Next.js's own tag for the path of a page in its cache. Since 16.5 a key has the page's route before `/$`. */
export function pathTag(key: string): string {
  return `_N_T_${key.replace(/^\/route-cache\/[^$]*\/\$/, "").replace(/[^\t\x20-\x7e]+/g, encodeURIComponent)}`;
}

/** Next.js joins a page's tags with commas, so a tag that has one arrives in parts. */
export function forEdge(tags: Iterable<string>): string[] {
  return [...new Set([...tags].flatMap((tag) => tag.split(",").map((part) => part.trim())))].filter(Boolean);
}

export function header(tags: Iterable<string>): string {
  const all = forEdge([EVERYTHING, ...tags]).join(",");
  return all.length <= MAX_HEADER_BYTES ? all : `${EVERYTHING},${UNKNOWN}`;
}
