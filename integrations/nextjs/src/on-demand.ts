// `res.revalidate` works by a request with a secret header. Anyone can send the header, so its value is checked.

import { timingSafeEqual } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

interface Preview {
  previewModeId: string;
}

let secret: Buffer | undefined;

export function isOnDemand(offered: string | string[] | undefined, serverFolder: string): boolean {
  if (typeof offered !== "string") {
    return false;
  }
  secret ??= Buffer.from(preview(serverFolder).previewModeId);
  return Buffer.byteLength(offered) === secret.length && timingSafeEqual(Buffer.from(offered), secret);
}

/** Later versions of Next.js 16 give it a file of its own. */
function preview(serverFolder: string): Preview {
  const read = (path: string): unknown => JSON.parse(readFileSync(path, "utf8"));
  const own = join(serverFolder, "preview-props.json");
  return existsSync(own)
    ? (read(own) as Preview)
    : (read(join(serverFolder, "..", "prerender-manifest.json")) as { preview: Preview }).preview;
}
