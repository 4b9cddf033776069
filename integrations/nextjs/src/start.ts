import { Cache } from "./cache";
import { isBuilding, isConfigured, purge } from "./edges";
import { watchResponses } from "./responses";
import { EVERYTHING } from "./tags";

/** The tag that the edge's preset gives pages, also those that were stored before this package tagged them. */
const PRESET_TAG = "pages";

export function start(): void {
  // This is how a host gives Next.js a cache. The setting `cacheHandler` would do too, but Next.js looks for that
  // file in the wrong place unless the site is built and started from its own folder.
  const globals = globalThis as Record<symbol, object | undefined>;
  const handlers = Symbol.for("@next/cache-handlers");
  globals[handlers] = { ...globals[handlers], FetchCache: Cache };
  if (isBuilding()) {
    return;
  }
  watchResponses();
  if (!isConfigured()) {
    console.warn("selvedge-next: SELVEDGE_URL is not set, so nothing will be purged.");
  }
  // Pages of an earlier build name scripts that are gone, and an earlier process may have left purges unsent.
  void purge([EVERYTHING, PRESET_TAG]);
}
