// Next.js loads the handlers for `use cache` when the server starts, also in a standalone build, which never runs
// next.config. No function names this handler, so it only serves to run `start`.
// Next.js also bundles this file for its edge runtime, which has no Node modules. It replaces the variable
// before it follows imports.
/* eslint-disable @typescript-eslint/no-require-imports */
if (process.env.NEXT_RUNTIME !== "edge") {
  (require("./start") as typeof import("./start")).start();
}

const nothing = (): Promise<undefined> => Promise.resolve(undefined);

export = {
  get: nothing,
  set: nothing,
  refreshTags: nothing,
  updateTags: nothing,
  getExpiration: (): Promise<number> => Promise.resolve(0),
};
