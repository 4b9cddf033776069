// Next.js's own cache, with three additions: it tells each response its tags, it purges the edge, and it never
// stores what was rendered from data that has been expired meanwhile.

import { join } from "node:path";

import FileSystemCache from "next/dist/server/lib/incremental-cache/file-system-cache";

import { purge } from "./edges";
import { expire, hasExpiredSince, load, now } from "./expiry";
import { isOnDemand } from "./on-demand";
import { currentVisit, Visit } from "./responses";
import { forEdge, pathTag, UNKNOWN } from "./tags";

type Get = FileSystemCache["get"];
type Entry = Awaited<ReturnType<Get>>;
type Value = Parameters<FileSystemCache["set"]>[1];
type SetContext = Parameters<FileSystemCache["set"]>[2];

/** Next.js takes an entry with this date as expired, and renders again before it answers. */
const EXPIRED = -1;

/** Next.js makes one for each request. */
export class Cache extends FileSystemCache {
  /** Nothing that this request renders can be from before this time. */
  private since = now();
  /** The tags of the request's path, which also expire the data that it fetches. */
  private readonly pathTags = new Set<string>();
  /** Whether `res.revalidate` made this request. */
  private readonly isOnDemand: boolean;

  constructor(context: ConstructorParameters<typeof FileSystemCache>[0]) {
    super(context);
    this.isOnDemand = isOnDemand(context._requestHeaders["x-prerender-revalidate"], context.serverDistDir);
    if (context.flushToDisk && context.serverDistDir) {
      load(join(context.serverDistDir, "..", "cache", "selvedge-tags.json"));
    }
  }

  override async get(...[key, context]: Parameters<Get>): Promise<Entry> {
    const entry = await super.get(key, context);
    if (String(context.kind) === "FETCH") {
      ("softTags" in context ? context.softTags : undefined)?.forEach((tag) => this.pathTags.add(tag));
      return entry && hasExpiredSince([], entry.lastModified) ? null : entry;
    }
    if (this.isOnDemand) {
      const purged = invalidate([pathTag(key)]);
      this.since = now();
      await purged;
      return entry;
    }
    const tags = tagsOf(key, entry?.value ?? null);
    if (!entry || hasExpiredSince(tags, entry.lastModified)) {
      currentVisit()?.missed(key);
      return entry && { ...entry, lastModified: EXPIRED };
    }
    currentVisit()?.found(key, tags, now() - entry.lastModified);
    return entry;
  }

  override async set(key: string, value: Value, context: SetContext): Promise<void> {
    const isPage = !context.fetchCache;
    const tags = context.fetchCache ? [...(context.tags ?? []), ...this.pathTags] : tagsOf(key, value);
    if (isPage) {
      Visit.doubtAll(key);
    }
    // Next.js dates an entry when it is stored, so it would take this one for newer than the change that it lacks.
    if (hasExpiredSince(tags, this.since)) {
      return;
    }
    const stored = super.set(key, value, context);
    if (isPage && !this.isOnDemand) {
      currentVisit()?.found(key, tags, 0);
    }
    await stored;
  }

  /** Every profile expires at once. Otherwise the edge's next fetch would get the old page. */
  override async revalidateTag(tags: string | string[]): Promise<void> {
    await invalidate([tags].flat());
  }
}

/** Next.js's cache is expired first, so that what the edge fetches after the purge is new. */
async function invalidate(tags: readonly string[]): Promise<void> {
  if (tags.length === 0) {
    return;
  }
  const done = Promise.all([expire(tags), purge([...forEdge(tags), UNKNOWN])]);
  currentVisit()?.waitFor(done);
  await done;
}

function tagsOf(key: string, value: Value): string[] {
  const listed = value && "headers" in value ? value.headers?.["x-next-cache-tags"] : undefined;
  return [pathTag(key), ...(typeof listed === "string" ? listed.split(",") : [])];
}
