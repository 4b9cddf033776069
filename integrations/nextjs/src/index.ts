import { join } from "node:path";

import type { NextConfig } from "next";

type ConfigFunction = (phase: string, defaults: { defaultConfig: NextConfig }) => NextConfig | Promise<NextConfig>;

/** Wraps what next.config exports. In development it changes nothing. */
export function withSelvedge(config?: NextConfig): NextConfig;
export function withSelvedge(config: ConfigFunction): ConfigFunction;
export function withSelvedge(config: NextConfig | ConfigFunction = {}): NextConfig | ConfigFunction {
  if (typeof config === "function") {
    return async (phase, defaults) => withSelvedge(await config(phase, defaults));
  }
  if (process.env.NODE_ENV === "development") {
    return config;
  }
  if (config.cacheHandler) {
    throw new Error("selvedge-next extends Next.js's own cache, so it cannot be used with a cacheHandler.");
  }
  if (config.experimental?.preloadEntriesOnStart === false) {
    console.warn(
      "selvedge-next: with preloadEntriesOnStart off, a new deployment is purged only when a request reaches it.",
    );
  }
  return { ...config, cacheHandlers: { ...config.cacheHandlers, selvedge: join(__dirname, "boot.js") } };
}
