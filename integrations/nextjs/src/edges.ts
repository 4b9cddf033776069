// Sends purges to the edges, and keeps those that fail until they succeed.

import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import { EVERYTHING } from "./tags";

const TIMEOUT_MS = 2000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 15_000;
/** A purge of more than this purges everything instead. */
const MAX_TAGS = 10_000;

class Edge {
  private unsent = new Set<string>();
  private retry?: NodeJS.Timeout;
  private pause = FIRST_RETRY_MS;

  constructor(private readonly url: string) {}

  async purge(added: readonly string[]): Promise<void> {
    const all = new Set([...this.unsent, ...added]);
    const tags = all.size > MAX_TAGS ? [EVERYTHING] : [...all];
    this.unsent.clear();
    if (tags.length === 0) {
      return;
    }
    try {
      await this.send(tags);
      this.pause = FIRST_RETRY_MS;
    } catch (error) {
      const cause = error instanceof Error ? error.message || String((error as NodeJS.ErrnoException).code) : "unknown";
      const name = this.url.replace(/\/\/[^/]*@/, "//");
      console.error(`selvedge-next: the purge at ${name} failed, and will be sent again: ${cause}`);
      this.keep(tags);
    }
  }

  private keep(tags: readonly string[]): void {
    tags.forEach((tag) => this.unsent.add(tag));
    this.retry ??= setTimeout(() => {
      this.retry = undefined;
      this.pause = Math.min(2 * this.pause, LAST_RETRY_MS);
      void this.purge([]);
    }, this.pause).unref();
  }

  /** Not by `fetch`, which Next.js replaces with one that belongs to the render in hand. */
  private async send(tags: readonly string[]): Promise<void> {
    const token = process.env.SELVEDGE_TOKEN?.trim();
    const options = {
      method: "POST",
      headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const client = this.url.startsWith("https:") ? https : http;
      client.request(`${this.url}/purge`, options, resolve).on("error", reject).end(JSON.stringify({ tags }));
    });
    const body = await text(response);
    const isAdmin = response.headers["content-type"] === "application/json" && !response.headers["cache-status"];
    if (!isAdmin) {
      throw new Error(`it answered ${response.statusCode}, and is not the admin API, whose port is 8081 by default`);
    }
    if (response.statusCode === 401) {
      throw new Error(token ? "SELVEDGE_TOKEN is wrong" : "the edge needs a token; set SELVEDGE_TOKEN");
    }
    // 202 is a fleet's answer when a node has yet to confirm. That node gets the purge from the fleet's log.
    if (response.statusCode !== 200 && response.statusCode !== 202) {
      throw new Error(`it answered ${response.statusCode}: ${body.slice(0, 500)}`);
    }
  }
}

const edges = (process.env.SELVEDGE_URL ?? "")
  .split(/[\s,]+/)
  .filter(Boolean)
  .map((url) => new Edge((url.includes("://") ? url : `http://${url}`).replace(/(\/purge)?\/*$/, "")));

/** The edge still serves the last deployment then. */
export function isBuilding(): boolean {
  return process.env.NEXT_PHASE === "phase-production-build";
}

export function isConfigured(): boolean {
  return edges.length > 0;
}

/** Resolves once every edge has answered, failed or taken too long. It never rejects. */
export async function purge(tags: readonly string[]): Promise<void> {
  if (!isBuilding()) {
    await Promise.all(edges.map((edge) => edge.purge(tags)));
  }
}
