//! `selvedge purge`.

use serde_json::{Value, json};

use super::client::Client;
use super::output::{Failure, list, printable};
use crate::observe::counted;

/// Purge by tag, URL, prefix, host or link, or everything
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("selector").required(true).multiple(true).args(["tag", "url", "prefix", "host", "links_to", "all"]),
    after_help = "Examples:
  selvedge purge --tag article-7 --tag home
  selvedge purge --url https://example.com/about
  selvedge purge --all --site news --soft"
)]
pub struct PurgeCommand {
    /// Everything with this tag; may be repeated
    #[arg(long)]
    tag: Vec<String>,
    /// A full URL or a bare path; may be repeated
    #[arg(long)]
    url: Vec<String>,
    /// Every URL that starts like this; may be repeated
    #[arg(long)]
    prefix: Vec<String>,
    /// Everything on this host; may be repeated
    #[arg(long)]
    host: Vec<String>,
    /// Every page that links to this URL, under `track_links`; may be repeated
    #[arg(long, value_name = "URL")]
    links_to: Vec<String>,
    /// Everything
    #[arg(long)]
    all: bool,
    /// Only within the site of this name
    #[arg(long)]
    site: Option<String>,
    /// Mark copies stale instead of removing them
    #[arg(long)]
    soft: bool,
    /// Count the objects that it covers even in a large cache, where the scan delays the purge
    #[arg(long)]
    count: bool,
    #[command(flatten)]
    client: Client,
}

impl PurgeCommand {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let body = json!({
            "tags": self.tag, "urls": self.url, "prefixes": self.prefix, "hosts": self.host,
            "all": self.all, "site": self.site, "soft": self.soft, "count": self.count, "links_to": self.links_to,
        });
        let answer = self.client.show("/purge", Some(body), describe).await?;
        match serde_json::from_value(answer["unconfirmed"].clone()) {
            Ok(nodes) => Err(Failure::Failed(crate::purge::PurgeError::Unconfirmed(nodes).to_string())),
            Err(_) => Ok(()),
        }
    }
}

fn describe(answer: &Value) -> String {
    let mut parts = vec![];
    if answer["all"] == true {
        parts.push("everything".to_owned());
    }
    for (field, one) in [
        ("tags", "tag"),
        ("urls", "URL"),
        ("prefixes", "prefix"),
        ("hosts", "host"),
        ("links_to", "links to"),
    ] {
        parts.extend(
            answer[field]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(|text| format!("{one} {text}")),
        );
    }
    let verb = if answer["soft"] == true { "Soft-purged" } else { "Purged" };
    let site = answer["site"].as_str().map(|site| format!(" on the site {site}")).unwrap_or_default();
    let matched = answer["matched"].as_u64().map(|count| format!(", {}", counted(count, "stored object")));
    let matched = matched.unwrap_or_default();
    let hints = list(&answer["hints"]);
    let mut hint: String = hints.map(|hint| format!("\n{}", printable(&hint["text"]))).collect();
    if answer["matched"] == 0 {
        hint += if hint.is_empty() { "\nIt matched nothing that this node has stored. " } else { "\n" };
        hint += "`selvedge explain URL` shows a page's key and tags.";
    }
    let widened = answer["widened"].as_str().map(|widened| format!("\nBut {widened}.")).unwrap_or_default();
    format!("{verb} {}{site} (id {}{matched}){hint}{widened}", parts.join(", "), answer["id"])
}
