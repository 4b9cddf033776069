import { read } from "../cms";

export const tagged = (path, ...tags) => read(path, { cache: "force-cache", next: { tags } });
