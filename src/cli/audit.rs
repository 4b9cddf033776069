//! `selvedge audit`.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

use super::client::Client;
use super::output::{Failure, list, printable, say};
use super::progress;

/// Compare stored pages with the origin's, and name the stale ones
#[derive(clap::Args)]
#[command(
    after_help = "It exits with 1 if any page is stale, or could not be compared because the origin failed.

Examples:
  selvedge audit
  selvedge audit --site blog --prefix /news/ --rate 20 --purge"
)]
pub struct Audit {
    /// Only this site's pages
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    /// Only pages whose URL or path starts so
    #[arg(long)]
    prefix: Option<String>,
    /// Requests a second to the origin [default: 5]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Purge the stale pages
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    client: Client,
}

impl Audit {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let order =
            json!({ "site": self.site, "prefix": self.prefix, "rate": self.rate, "purge": self.purge });
        let report = progress::follow(&self.client, "/audit", order, |step| step["finished"] == true).await?;
        say(if self.client.json { format!("{report:#}") } else { describe(&report, self.purge) });
        if report["stale_count"] != 0 {
            let advice = if self.purge { "" } else { "; --purge removes them" };
            Err(Failure::Failed(format!("no purge reached the stale pages when they changed{advice}")))
        } else if report["failed"] != 0 {
            Err(Failure::Failed(format!("{} could not be compared", report["failed"])))
        } else {
            Ok(())
        }
    }
}

fn describe(report: &Value, purges: bool) -> String {
    let mut text = String::new();
    for page in list(&report["stale"]) {
        let age = humantime::format_duration(Duration::from_secs(page["age"].as_u64().unwrap_or(0)));
        let tags = list(&page["tags"]).map(printable).collect::<Vec<_>>().join(" ");
        let tags = if tags.is_empty() { "none, so only a purge by URL reaches it" } else { &tags };
        writeln!(text, "{}\n  age     {age}\n  tags    {tags}", printable(&page["url"])).ok();
        for line in list(&page["lines"]) {
            writeln!(
                text,
                "  stored  {}\n  origin  {}",
                printable(&line["stored"]),
                printable(&line["origin"])
            )
            .ok();
        }
        text.push('\n');
    }
    text += &progress::problems(report);
    for (cause, count) in report["skipped"].as_object().into_iter().flatten() {
        writeln!(text, "{count} skipped: {cause}").ok();
    }
    if report["total"] == 0 {
        text += "No stored page matches. Visit some, or run `selvedge warm`, and audit again.\n";
    }
    write!(text, "{} checked, {} stale", report["checked"], report["stale_count"]).ok();
    if purges {
        write!(text, ", {} purged", report["purged"]).ok();
    }
    text
}
