//! `selvedge stats`.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::Value;

use super::client::Client;
use super::output::{Failure, list, printable, rows};
use crate::observe::counted;

type Row = (&'static str, String);

/// Show what is wrong, and traffic, memory and origins since the edge started
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  selvedge stats\n  selvedge stats --site shop\n  selvedge stats --json --admin 10.0.0.5:8081"
)]
pub struct Stats {
    /// Only this site's figures
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    #[command(flatten)]
    client: Client,
}

impl Stats {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("probe", "true")
            .extend_pairs(self.site.map(|site| ("site", site)))
            .finish();
        self.client.show(&format!("/stats?{query}"), None, describe).await.map(drop)
    }
}

fn describe(stats: &Value) -> String {
    let trouble = |trouble: &Value| {
        let level = if trouble["level"] == "alert" { "ALERT" } else { "Warning" };
        (level, format!("{}. {}", printable(&trouble["title"]), printable(&trouble["detail"])))
    };
    let mut all: Vec<Row> = list(&stats["troubles"]).map(trouble).collect();
    let uptime = Duration::from_secs(number(stats, "uptime_seconds"));
    all.push(("Uptime", humantime::format_duration(uptime).to_string()));
    all.extend(traffic(stats));
    all.extend(match stats["site"].as_str() {
        Some(_) => {
            vec![("Memory", format!("{}: {}", ByteSize(number(stats, "stored_bytes")), objects(stats)))]
        }
        None => whole_edge(stats),
    });
    all.extend(list(&stats["origins"]).map(origin));
    rows(all)
}

fn traffic(stats: &Value) -> [Row; 5] {
    let count = |name, noun| counted(number(stats, name), noun);
    let [requests, stale, revalidated, bypassed, collapsed, shed, waiting] =
        ["requests", "stale", "revalidated", "bypassed", "collapsed", "shed", "waiting"]
            .map(|name| number(stats, name));
    let hits = count("hits", "hit");
    let misses = count("misses", "miss");
    let fetches = count("origin_fetches", "origin fetch");
    let errors = count("origin_errors", "origin error");
    [
        (
            "Requests",
            format!(
                "{requests}: {hits}, {misses}, {stale} stale, {revalidated} revalidated, {bypassed} bypassed"
            ),
        ),
        ("Shares", shares(stats)),
        ("Hit ratio", format!("{} of the requests that were not bypassed", percent(&stats["hit_ratio"]))),
        ("Not hits", not_hits(stats)),
        (
            "Fetches",
            format!("{fetches}, {errors}, {collapsed} collapsed, {shed} shed, {waiting} waiting now"),
        ),
    ]
}

fn not_hits(stats: &Value) -> String {
    let mut reasons: Vec<_> = stats["reasons"].as_object().into_iter().flatten().collect();
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(count.as_u64()));
    let mut reasons: Vec<_> =
        reasons.into_iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    // With a disk, what memory evicts is still there.
    let (lost, advice) = match &stats["disk"] {
        Value::Null => (number(stats, "evictions"), "memory is too small; raise cache.memory"),
        disk => (number(disk, "evictions"), "the disk is too small; raise disk.size"),
    };
    if lost > 0 {
        let verb = if lost == 1 { "was" } else { "were" };
        reasons.insert(0, format!("{} {verb} evicted, so {advice}", counted(lost, "object")));
    }
    if reasons.is_empty() { "no reason but first requests and expiry".into() } else { reasons.join(", ") }
}

fn whole_edge(stats: &Value) -> Vec<Row> {
    let [used, limit] = ["memory_bytes", "memory_limit"].map(|name| ByteSize(number(stats, name)));
    let mut all = vec![
        ("Memory", format!("{used} of {limit}: {}", objects(stats))),
        (
            "Purges",
            format!("{}: {} freed", stats["purges"], counted(number(stats, "objects_freed"), "object")),
        ),
    ];
    if let disk @ Value::Object(_) = &stats["disk"] {
        let [bytes, limit] = ["bytes", "limit"].map(|name| ByteSize(number(disk, name)));
        let counts = ["file", "read", "error"].map(|noun| counted(number(disk, &format!("{noun}s")), noun));
        let in_use = format!("{bytes} of {limit}: {}", counts.join(", "));
        all.push(("Disk", disk["fault"].as_str().map_or(in_use, |fault| format!("OUT OF USE: {fault}"))));
    }
    if let cluster @ Value::Object(_) = &stats["cluster"] {
        let well = format!("up to date, with {}", counted(number(cluster, "members"), "member"));
        all.push((
            "Cluster",
            cluster["fault"].as_str().map_or(well, |fault| format!("OUT OF TOUCH: {fault}")),
        ));
    }
    let site = |site: &Value| {
        (
            "Site",
            format!(
                "{}: {}; {}",
                printable(&site["name"]),
                counted(number(site, "requests"), "request"),
                shares(site)
            ),
        )
    };
    if list(&stats["sites"]).count() > 1 {
        all.extend(list(&stats["sites"]).map(site));
    }
    all
}

fn origin(origin: &Value) -> Row {
    let [url, site] = ["url", "site"].map(|name| printable(&origin[name]));
    let state = match &*printable(&origin["state"]) {
        "up" => "up".into(),
        "unchecked" if origin["takes_connections"] == true => {
            "unchecked: it takes connections, but has answered nothing in the last minute".into()
        }
        "unchecked" => "unchecked: it has answered nothing in the last minute".into(),
        unwell => unwell.to_uppercase(),
    };
    ("Origin", format!("{url} ({site}) is {state}"))
}

fn shares(stats: &Value) -> String {
    ["hits", "misses", "bypasses", "errors"]
        .map(|name| format!("{} {name}", percent(&stats["shares"][name])))
        .join(", ")
}

fn objects(stats: &Value) -> String {
    format!(
        "{}, {}",
        counted(number(stats, "objects"), "object"),
        counted(number(stats, "evictions"), "eviction")
    )
}

fn percent(share: &Value) -> String {
    format!("{:.1}%", share.as_f64().unwrap_or(0.0) * 100.0)
}

fn number(object: &Value, name: &str) -> u64 {
    object[name].as_u64().unwrap_or(0)
}
