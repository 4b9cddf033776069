import { cacheLife, cacheTag } from "next/cache";

import { read } from "../cms";

export async function tagged(path, ...tags) {
  "use cache";
  cacheLife("max");
  cacheTag(...tags);
  return read(path);
}
