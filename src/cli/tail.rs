//! `selvedge tail`.

use std::io::Write;
use std::time::Duration;

use serde_json::Value;

use super::client::Client;
use super::lines::Lines;
use super::output::{Failure, printable, warn};
use crate::observe::{SLOW_THRESHOLD, Step, counted, milliseconds};

/// An edge that is being upgraded answers again after this, and one that has stopped does not.
const PAUSE: Duration = Duration::from_millis(500);

/// Show requests as they are answered, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Each filter may be repeated. It works when the access log is off, too.

Examples:
  selvedge tail
  selvedge tail --site shop --status 5xx
  selvedge tail --path '/blog/*' --outcome miss --json")]
pub struct Tail {
    /// Only this site's requests
    #[arg(long, value_name = "NAME")]
    site: Vec<String>,
    /// Only paths like this, where * stands for any text
    #[arg(long, value_name = "GLOB")]
    path: Vec<String>,
    /// Only this status or class, such as 404 or 5xx
    #[arg(long)]
    status: Vec<String>,
    /// Only this X-Cache: hit, miss, stale, revalidated or bypass
    #[arg(long)]
    outcome: Vec<String>,
    /// Only this visitor's address or network
    #[arg(long = "client", value_name = "IP")]
    address: Vec<String>,
    #[command(flatten)]
    client: Client,
}

impl Tail {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let filters = [
            ("site", &self.site),
            ("path", &self.path),
            ("status", &self.status),
            ("outcome", &self.outcome),
            ("client", &self.address),
        ];
        let pairs =
            filters.into_iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        let path =
            format!("/tail?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish());
        loop {
            let mut lines = Lines::ask(&self.client, &path, None).await?;
            warn("Watching requests; Ctrl-C stops.");
            while let Some(line) = lines.next().await {
                let text = if self.client.json { line.to_string() } else { describe(&line) };
                // The reader has gone, as after `| head`.
                if writeln!(std::io::stdout(), "{text}").is_err() {
                    return Ok(());
                }
            }
            warn("The edge has hung up, so requests may be missed.");
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn describe(line: &Value) -> String {
    if let Some(dropped) = line["dropped"].as_u64() {
        return format!(
            "... {} dropped, since they came faster than they were read",
            counted(dropped, "line")
        );
    }
    let [time, client, method, host, target, cache, cache_status] =
        ["time", "client", "method", "host", "target", "cache", "cache_status"]
            .map(|name| printable(&line[name]));
    let status = &line["status"];
    let bytes = &line["bytes"];
    let millis = line["duration_ms"].as_f64().unwrap_or(0.0);
    let detail = cache_status.trim_start_matches("selvedge");
    let timing = timing(line);
    format!("{time} {client} {method} {host}{target} {status} {cache} {bytes}B {millis:.1}ms{detail}{timing}")
}

/// As the text log has it.
fn timing(line: &Value) -> String {
    let is_slow = line["duration_ms"].as_f64().is_some_and(|took| took >= milliseconds(SLOW_THRESHOLD));
    let mut text = if is_slow { format!("; delay={}", printable(&line["delay"])) } else { String::new() };
    for name in Step::ALL.map(|step| format!("{}_ms", step.token())) {
        text.extend(line[&name].as_f64().map(|took| format!("; {name}={took:.1}")));
    }
    for name in ["origin", "failed_origin", "trace_id"].into_iter().filter(|name| line[name].is_string()) {
        text += &format!("; {name}={}", printable(&line[name]));
    }
    text
}
