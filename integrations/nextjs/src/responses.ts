// Gives each response its tags. Next.js has no hook for that which covers prefetches and the Pages Router, so
// this listens to Node's HTTP server.

import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { IncomingMessage, ServerResponse } from "node:http";

import { header, UNKNOWN } from "./tags";

const visits = new AsyncLocalStorage<Visit | undefined>();
const open = new Set<Visit>();

/** What one request has taken from Next.js's cache. */
export class Visit {
  private readonly tags = new Set<string>();
  /** The pages that it looked for, and whether it is sure to answer with the stored one. */
  private readonly pages = new Map<string, boolean>();
  private ageMs = 0;
  private purging?: Promise<unknown>;

  constructor(private readonly response: ServerResponse) {
    const writeHead = response.writeHead.bind(response) as (...args: unknown[]) => ServerResponse;
    response.writeHead = (...args: unknown[]) => {
      if (!response.headersSent) {
        this.describe(Number(args[0]));
      }
      return writeHead(...args);
    };
    const end = response.end.bind(response) as (...args: unknown[]) => ServerResponse;
    response.end = (...args: unknown[]) => {
      if (!this.purging) {
        return end(...args);
      }
      void this.purging.then(() => end(...args));
      return response;
    };
    open.add(this);
    // Next.js itself comes near the number of listeners at which Node warns.
    response.setMaxListeners(response.getMaxListeners() + 1).once("close", () => open.delete(this));
  }

  /** A page has been rendered. Other requests for it may have joined that render, and do not know its tags. */
  static doubtAll(key: string): void {
    for (const visit of open) {
      if (visit.pages.has(key)) {
        visit.missed(key);
      }
    }
  }

  missed(key: string): void {
    this.pages.set(key, false);
  }

  found(key: string, tags: readonly string[], ageMs: number): void {
    this.pages.set(key, true);
    tags.forEach((tag) => this.tags.add(tag));
    this.ageMs = ageMs;
  }

  /** A route handler answers without waiting for its revalidation. Its caller should find the pages new. */
  waitFor(purge: Promise<unknown>): void {
    const { socket } = this.response;
    if (this.response.writableEnded) {
      return;
    }
    socket?.cork();
    const purging = Promise.all([this.purging, purge]).then(() => {
      socket?.uncork();
      if (this.purging === purging) {
        this.purging = undefined;
      }
    });
    this.purging = purging;
  }

  private describe(status: number): void {
    const { response } = this;
    const outcome = response.getHeader("x-nextjs-cache");
    const isSure = this.pages.size > 0 && ![...this.pages.values()].includes(false);
    // A missing page or a redirect can come of something that is in no tag.
    const isKnown = isSure && outcome !== undefined && (status === 200 || status === 304);
    response.appendHeader("cache-tag", header(isKnown ? this.tags : [UNKNOWN]));
    const directives = String(response.getHeader("cache-control") ?? "");
    if (outcome === "STALE" || (outcome !== undefined && !isSure)) {
      response.removeHeader("cdn-cache-control");
      if (!directives.includes("no-store")) {
        response.setHeader("cache-control", "private, no-cache");
      }
    } else if (isSure && /^s-maxage=\d+, stale-while-revalidate=\d+$/.test(directives)) {
      // Next.js gives a page its whole lifetime however old it is, which would double it.
      const left = (seconds: string): string => String(Math.max(0, Number(seconds) - Math.floor(this.ageMs / 1000)));
      response.setHeader("cache-control", directives.replace(/\d+/, left));
    }
  }
}

export function currentVisit(): Visit | undefined {
  return visits.getStore();
}

export function watchResponses(): void {
  subscribe("http.server.request.start", (message) => {
    const { request, response } = message as { request: IncomingMessage; response: ServerResponse };
    const isBuildOutput = /^[^?]*\/_next\/(static\/|image\/?(\?|$))/.test(request.url ?? "");
    visits.enterWith(isBuildOutput ? undefined : new Visit(response));
  });
}
