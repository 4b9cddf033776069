// URLs and tags come from strangers, so everything goes into the page as text.

const INTERVAL_MS = 2000;
const POINTS = 60;

/** @typedef {Record<string, any>} Json */
/** @typedef {{ time: number, stats: Json }} Sample */

/** @type {Sample[]} */
const samples = [];

class Unauthorised extends Error {}

/** @type {(selector: string) => HTMLElement} */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {(tag: string, text: string, kind?: string) => HTMLElement} */
const element = (tag, text, kind = "") =>
  Object.assign(document.createElement(tag), { textContent: text, className: kind });

/** @type {(value: number) => string} */
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @type {(bytes: number) => string} */
const size = (bytes) => (bytes < 2 ** 30 ? `${number(bytes / 2 ** 20)} MiB` : `${number(bytes / 2 ** 30)} GiB`);

/** @type {(millis: number) => string} */
const duration = (millis) => (millis < 1000 ? `${number(millis)} ms` : `${number(millis / 1000)} s`);

/** @type {(error: unknown) => string} */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @type {(path: string, body?: Json) => Promise<Json>} */
async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "selvedge-count-if-quick": "1", ...(token ? { authorization: `Bearer ${token}` } : {}) },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(body ? 90_000 : 10_000),
  });
  const answer = await response.json();
  if ([401, 403].includes(response.status)) throw new Unauthorised(answer.error);
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * A column's name starts with `#` if it holds numbers, and with `~` if its text may break anywhere.
 * @type {(id: string, columns: string[], rows: string[][], none: string, isBad?: (row: string[]) => boolean) => void}
 */
function table(id, columns, rows, none, isBad = () => false) {
  /** @type {(tag: string, texts: string[], kind?: string) => HTMLElement} */
  const row = (tag, texts, kind) => {
    const line = element("tr", "", kind);
    const kinds = columns.map((name) => ({ "#": "number", "~": "text" })[name[0]]);
    line.append(...texts.map((text, index) => element(tag, text, kinds[index])));
    return line;
  };
  const names = columns.map((name) => name.replace(/^[#~]/, ""));
  const lines = rows.length
    ? [row("th", names), ...rows.map((texts) => row("td", texts, isBad(texts) ? "bad" : ""))]
    : [row("td", [none], "none")];
  // Left alone when nothing has changed, so that a selection lasts.
  if (find(id).textContent !== lines.map((line) => line.textContent).join("")) find(id).replaceChildren(...lines);
}

/** @type {(id: string, values: (number | null)[], least: number, unit: string) => void} */
function chart(id, values, least, unit) {
  const top = Math.max(least, ...values.map((value) => value ?? 0));
  const points = values.flatMap((value, index) =>
    value === null ? [] : [[100 - ((values.length - 1 - index) * 100) / (POINTS - 1), 40 - (value / top) * 40]],
  );
  const line = points.length ? `M${points.join("L")}` : "";
  find(`${id} .line`).setAttribute("d", line);
  find(`${id} .area`).setAttribute("d", line && `${line}V40H${points[0][0]}Z`);
  const latest = values.at(-1) ?? null;
  find(`${id} b`).textContent = latest === null ? "–" : number(latest) + unit;
  find(`${id} small`).textContent = `Last two minutes, from 0 to ${number(top)}${unit}`;
}

/** @type {(stats: Json) => void} */
function showCharts(stats) {
  // After a restart the counters begin again.
  if (stats.requests < samples.at(-1)?.stats.requests) samples.length = 0;
  samples.push({ time: performance.now(), stats });
  samples.splice(0, samples.length - POINTS - 1);
  /** @type {(...names: string[]) => number[]} */
  const rates = (...names) =>
    samples.slice(1).map((sample, index) => {
      const grown = names.reduce((sum, name) => sum + sample.stats[name] - samples[index].stats[name], 0);
      return (grown * 1000) / (sample.time - samples[index].time);
    });
  const served = rates("hits", "stale");
  const ratios = rates("hits", "stale", "misses", "revalidated").map((all, at) => (all ? (100 * served[at]) / all : null));
  chart("#ratio", ratios, 100, "%");
  chart("#traffic", rates("requests"), 1, "");
  chart("#load", rates("origin_fetches"), 1, "");
}

/** @type {(selectors: Json) => string} */
function describe(selectors) {
  const lists = Object.entries({ tags: "tag", urls: "URL", prefixes: "prefix", hosts: "host" });
  const parts = lists.flatMap(([field, one]) => (selectors[field] ?? []).map((/** @type {string} */ text) => `${one} ${text}`));
  const shown = parts.length > 5 ? [...parts.slice(0, 5), "and more"] : parts;
  return [...(selectors.all ? ["everything"] : []), ...shown].join(", ") + (selectors.soft ? " (soft)" : "");
}

/** @type {(stats: Json, top: Json, history: Json, cluster: Json) => void} */
function showTables(stats, top, history, cluster) {
  /** @type {(list: Json[], row: (item: Json) => string[]) => string[][]} */
  const rows = (list, row) => list.map(row);
  /** @type {(item: Json) => string[]} */
  const cost = (item) => [number(item.requests), duration(item.origin_ms)];
  const hottest = rows(top.hottest.slice(0, 8), (item) => [item.url, number(item.requests)]);
  table("#hottest", ["~URL", "#Requests"], hottest, "No requests yet");
  const costliest = rows(top.costliest.slice(0, 8), (item) => [item.url, item.reason, ...cost(item)]);
  table("#costliest", ["~URL", "Reason", "#Requests", "#Time"], costliest, "No fetches yet");
  const causes = rows(top.reasons.slice(0, 8), (item) => [`${item.reason}: ${item.cause}`, ...cost(item)]);
  table("#causes", ["~Reason", "#Requests", "#Time"], causes, "No fetches yet");
  const purges = rows(history.purges.slice(0, 8), (item) => [
    new Date(item.time).toLocaleTimeString("en-GB"),
    item.source,
    item.status,
    [...(item.selectors ? [describe(item.selectors)] : []), ...item.notes].join("; "),
  ]);
  table("#purges", ["Time", "~From", "Result", "~What"], purges, "No purges yet", (row) => row[2] === "refused");
  const origins = rows(stats.origins, (origin) => {
    const site = stats.sites.find((/** @type {Json} */ site) => site.name === origin.site);
    return [origin.url, origin.site, origin.up ? "up" : "down", `${site.fetches} of ${site.max_fetches}`];
  });
  table("#origins", ["~Origin", "~Site", "State", "#Site's fetches"], origins, "", (row) => row[2] !== "up");
  const nodes = rows(cluster.members, (member) => [
    member.node + (member.node === cluster.node ? " (this one)" : ""),
    member.state,
    member.spare ? "spare" : `${number(member.share * 100)}%`,
    String(member.lag ?? "–"),
  ]);
  const alone = cluster.name ? "No member is known" : "This edge runs alone";
  table("#nodes", ["~Node", "State", "#Share", "#Lag"], nodes, alone, (row) => row[1] !== "up");
}

/** @type {(text: string) => void} */
function showTrouble(text) {
  Object.assign(find("#trouble"), { textContent: text, hidden: !text });
}

/** @type {() => Promise<void>} */
async function refresh() {
  try {
    const [stats, top, history, cluster] = await Promise.all(["stats", "top", "purges", "cluster"].map((path) => ask(path)));
    const memory = `${size(stats.memory_bytes)} of ${size(stats.memory_limit)} memory`;
    const disk = stats.disk ? ` · ${size(stats.disk.bytes)} of ${size(stats.disk.limit)} disk` : "";
    find("#about").textContent = `${stats.version} · ${number(stats.objects)} objects · ${memory}${disk}`;
    showTrouble([stats.disk?.fault, cluster.fault].filter(Boolean).join("; "));
    showCharts(stats);
    showTables(stats, top, history, cluster);
    [find("#status").hidden, find("#sign-in").hidden] = [false, true];
  } catch (error) {
    if (error instanceof Unauthorised) {
      showTrouble(sessionStorage.getItem("token") ? error.message : "");
      [find("#status").hidden, find("#sign-in").hidden] = [true, false];
    } else {
      showTrouble(`The edge does not answer: ${messageOf(error)}`);
    }
  }
}

/** @type {(id: string, handle: (field: (name: string) => string) => Promise<void>) => void} */
function onSubmit(id, handle) {
  find(id).addEventListener("submit", (event) => {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (find(id)));
    handle((name) => String(fields.get(name) ?? "").trim());
  });
}

/** @type {(answer: Json) => string[][]} */
const explanation = (answer) => [
  ["Result", answer.summary],
  ["Cause", answer.cause],
  ["Fix", answer.fix],
  ["Site", answer.site + (answer.rule ? `, by the rule for ${answer.rule}` : "")],
  ["Key", answer.key_parts.join(", ")],
  ["Lifetime", answer.lifetime && `${answer.lifetime.seconds} s, from ${answer.lifetime.from}`],
  ["Tags", answer.tags.join(", ")],
  ["Copies", answer.variants.length ? String(answer.variants.length) : ""],
  ...answer.steps.map((/** @type {string} */ text) => ["Step", text]),
  ...answer.warnings.map((/** @type {string} */ text) => ["Warning", text]),
];

onSubmit("#sign-in", async (field) => {
  sessionStorage.setItem("token", field("token"));
  await refresh();
});

onSubmit("#explain", async (field) => {
  const asked = ask("explain", { url: field("url"), headers: [field("header")] });
  const lines = await asked.then(explanation, (error) => [["Error", messageOf(error)]]);
  const terms = lines.filter(([, text]) => text).flatMap(([name, text]) => [element("dt", name), element("dd", text)]);
  find("#explanation").replaceChildren(...terms);
});

onSubmit("#purge", async (field) => {
  find("#purged").textContent = await ask("purge", { [field("kind")]: [field("what")], soft: field("soft") !== "" }).then(
    (answer) => `Purged ${describe(answer)}${answer.unconfirmed ? `, not confirmed by ${answer.unconfirmed.join(", ")}` : ""}.${answer.matched === 0 ? " It matched nothing that this node has stored." : ""}`,
    (error) => `Failed: ${messageOf(error)}`,
  );
  await refresh();
});

for (;;) {
  if (find("#sign-in").hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
}
