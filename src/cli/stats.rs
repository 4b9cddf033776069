//! `selvedge stats`.

use bytesize::ByteSize;
use serde_json::Value;

use super::client::Client;
use super::output::Failure;

/// Show traffic, memory and origins since the edge started
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  selvedge stats\n  selvedge stats --json --admin 10.0.0.5:8081")]
pub struct Stats {
    #[command(flatten)]
    client: Client,
}

impl Stats {
    pub(super) async fn run(self) -> Result<(), Failure> {
        self.client.show("/stats", None, describe).await.map(drop)
    }
}

fn describe(stats: &Value) -> String {
    let number = |name: &str| stats[name].as_u64().unwrap_or(0);
    let listed = |names: &[&str]| {
        names
            .iter()
            .map(|name| format!("{} {}", number(name), name.replace('_', " ")))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut reasons: Vec<_> = stats["reasons"].as_object().into_iter().flatten().collect();
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(count.as_u64()));
    let mut reasons: Vec<_> =
        reasons.into_iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    // With a disk, what memory evicts is still there.
    let (lost, advice) = match stats["disk"].as_object() {
        Some(disk) => (disk["evictions"].as_u64().unwrap_or(0), "the disk is too small; raise disk.size"),
        None => (number("evictions"), "memory is too small; raise cache.memory"),
    };
    if lost > 0 {
        reasons.insert(0, format!("{lost} objects were evicted, so {advice}"));
    }
    let mut rows = vec![
        (
            "Uptime",
            humantime::format_duration(std::time::Duration::from_secs(number("uptime_seconds"))).to_string(),
        ),
        (
            "Requests",
            format!(
                "{}: {}",
                number("requests"),
                listed(&["hits", "misses", "stale", "revalidated", "bypassed"])
            ),
        ),
        ("Hit ratio", format!("{:.1}%", stats["hit_ratio"].as_f64().unwrap_or(0.0) * 100.0)),
        (
            "Not hits",
            if reasons.is_empty() {
                "no reason but first requests and expiry".into()
            } else {
                reasons.join(", ")
            },
        ),
        ("Fetches", listed(&["origin_fetches", "origin_errors", "collapsed", "shed"])),
        (
            "Memory",
            format!(
                "{} of {}: {}",
                ByteSize(number("memory_bytes")),
                ByteSize(number("memory_limit")),
                listed(&["objects", "evictions"])
            ),
        ),
        ("Purges", format!("{}: {}", number("purges"), listed(&["objects_freed"]))),
    ];
    if let Some(disk) = stats["disk"].as_object() {
        let [bytes, limit] = ["bytes", "limit"].map(|name| ByteSize(disk[name].as_u64().unwrap_or(0)));
        let in_use = format!(
            "{bytes} of {limit}: {} files, {} reads, {} errors",
            disk["files"], disk["reads"], disk["errors"]
        );
        rows.push(("Disk", disk["fault"].as_str().map_or(in_use, |fault| format!("OUT OF USE: {fault}"))));
    }
    for origin in stats["origins"].as_array().into_iter().flatten() {
        let [url, site] = ["url", "site"].map(|name| origin[name].as_str().unwrap_or_default());
        rows.push((
            "Origin",
            format!("{url} ({site}) is {}", if origin["up"] == true { "up" } else { "DOWN" }),
        ));
    }
    if let Some(cluster) = stats["cluster"].as_object() {
        let well = format!("up to date, with {} members", cluster["members"]);
        rows.push((
            "Cluster",
            cluster["fault"].as_str().map_or(well, |fault| format!("OUT OF TOUCH: {fault}")),
        ));
    }
    super::output::rows(rows)
}
