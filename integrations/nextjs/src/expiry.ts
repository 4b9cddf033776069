// When each tag was last expired. Next.js keeps this in memory alone, so after a restart it would serve the old
// pages on its disk again, and the edge would keep them. This also saves it beside them.

import { readFileSync } from "node:fs";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

import { tagsManifest } from "next/dist/server/lib/incremental-cache/tags-manifest.external";

const MAX_SAVED = 10_000;

interface Saved {
  /** Tags that expired before this are left out, so whatever is older counts as expired. */
  floor: number;
  tags: [string, number][];
}

let file: string | undefined;
let floor = 0;
let saving = Promise.resolve();
let isSaveWaiting = false;

/** The clock by which Next.js dates its entries. */
export function now(): number {
  return performance.timeOrigin + performance.now();
}

export function load(path: string): void {
  if (file) {
    return;
  }
  file = path;
  try {
    const saved = JSON.parse(readFileSync(path, "utf8")) as Saved;
    // A clock that was set back must not put them in the future, where they would not count yet.
    floor = Math.min(saved.floor, now());
    saved.tags.forEach(([tag, expired]) => tagsManifest.set(tag, { expired: Math.min(expired, now()) }));
  } catch (error) {
    floor = (error as NodeJS.ErrnoException).code === "ENOENT" ? 0 : now();
  }
}

/** Takes effect at once. The promise is that of saving it, and never rejects. */
export function expire(tags: readonly string[]): Promise<void> {
  // Unlike Next.js, this keeps the fraction, so that an entry from earlier in the same millisecond expires too.
  const expired = now();
  tags.forEach((tag) => tagsManifest.set(tag, { expired }));
  if (!isSaveWaiting) {
    isSaveWaiting = true;
    saving = saving.then(save).catch((error: unknown) => console.warn("selvedge-next: cannot save its tags:", error));
  }
  return saving;
}

export function hasExpiredSince(tags: readonly string[], time: number): boolean {
  return time < floor || tags.some((tag) => (tagsManifest.get(tag)?.expired ?? 0) > time);
}

async function save(): Promise<void> {
  isSaveWaiting = false;
  if (!file) {
    return;
  }
  const tags = [...tagsManifest].map(([tag, { expired }]): [string, number] => [tag, expired ?? 0]);
  tags.sort(([, first], [, second]) => second - first);
  const saved: Saved = { floor: Math.max(floor, tags[MAX_SAVED]?.[1] ?? 0), tags: tags.slice(0, MAX_SAVED) };
  await mkdir(dirname(file), { recursive: true });
  await writeFile(`${file}.${process.pid}`, JSON.stringify(saved));
  await rename(`${file}.${process.pid}`, file);
}
