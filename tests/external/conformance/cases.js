// Prints the suite's cases as JSON, since its results do not say which are required.
import { stdout } from "node:process";
import groups from "http-cache-tests/tests/index.mjs";
import surrogate from "http-cache-tests/tests/surrogate-control.mjs";

const cases = [...groups, surrogate].flatMap((group) => group.tests).filter((test) => !test.browser_only);
stdout.write(JSON.stringify(cases));
