// The edge's explanation of one request, laid out.

import { html, prose, theirs } from "./dom.js";
import { capital, counted, number, sentence } from "./words.js";

/** @type {(answer: import("./api.js").Json) => import("./dom.js").Child[]} */
export function explanation(answer) {
  const { lifetime, status, origin_status: originStatus } = answer;
  /** @type {(name: string, texts: string[]) => [string, import("./dom.js").Child][]} */
  const each = (name, texts) => texts.map((text) => [name, prose(sentence(text))]);
  /** @type {(texts: string[]) => import("./dom.js").Child} */
  const listed = (texts) => texts.length > 0 && html("span", {}, ...texts.flatMap((text, at) => [at > 0 && ", ", theirs(text)]));
  /** @type {[string, import("./dom.js").Child][]} */
  const terms = [
    ["URL", theirs(answer.url)],
    ["Method", answer.method !== "GET" && theirs(answer.method)],
    ["Asked with", answer.stand_in && html("span", {}, theirs(capital(answer.stand_in)), html("div", { class: "faint" }, "This is made up to have the same effect, since the edge keeps no visitor's headers."))],
    ["Status", status && `${status}${originStatus && originStatus !== status ? `, though the origin answers ${originStatus}` : ""}`],
    ["Cause", answer.cause && prose(answer.cause)],
    ["Fix", answer.fix && prose(answer.fix)],
    ["Site", answer.site + (answer.rule ? `, by the rule for ${answer.rule}` : "")],
    ["Keyed by", listed(answer.key_parts.slice(1))],
    ["Owner", answer.owner],
    ["Lifetime", lifetime && prose(`${number(lifetime.seconds)} s, from ${lifetime.from}${lifetime.remaining > 0 ? `; ${number(lifetime.remaining)} s left` : ""}`)],
    ["Tags", listed(answer.tags)],
    ["Found in its body", listed(answer.found_tags)],
    ["Links to", listed(answer.links)],
    ["Stored", answer.variants.length > 0 && counted(answer.variants.length, "copy", "copies")],
    ...each("Fragment", answer.fragments.map((/** @type {Record<string, string>} */ part) => [part.url, part.cache, part.reason ?? ""].join(" "))),
    ...answer.cookies.map((/** @type {Record<string, string>} */ { name, advice }) => ["Cookie", html("span", {}, theirs(name), ": ", prose(advice))]),
    ...each("Step", answer.steps),
    ...each("Removed", answer.removed),
    ...each("Warning", answer.warnings),
  ];
  const list = terms.filter(([, value]) => value).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  const { unlike } = answer;
  return [
    unlike && html("p", {}, html("strong", {}, "The request in that row: ", prose(unlike.cause)), " ", unlike.fix && prose(unlike.fix)),
    unlike && html("p", { class: "faint" }, "The edge keeps no visitor's headers or body, so it cannot repeat that request exactly. Asked now, as shown below, the URL fares otherwise:"),
    html("p", {}, html("strong", {}, prose(answer.summary))),
    html("dl", {}, ...list),
  ];
}
