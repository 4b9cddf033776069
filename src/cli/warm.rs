//! `selvedge warm`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::client::Client;
use super::output::{Failure, say};
use super::progress;
use crate::admin::tools::sitemap;
use crate::observe::counted;

/// Fill the cache from a sitemap or a list of URLs
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("source").required(true).args(["sitemap", "file"]),
    after_help = "Examples:
  selvedge warm --sitemap https://example.com/sitemap.xml
  selvedge warm --file urls.txt --rate 50"
)]
pub struct Warm {
    /// A sitemap or sitemap index on a configured site; it may be gzipped
    #[arg(long, value_name = "URL")]
    sitemap: Option<String>,
    /// A file with one URL or path on each line
    #[arg(long, value_name = "LIST")]
    file: Option<PathBuf>,
    /// Requests a second [default: 10]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    #[command(flatten)]
    client: Client,
}

impl Warm {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let unreadable =
            |file: &PathBuf, error| Failure::Usage(format!("cannot read {}: {error}", file.display()));
        let list = self
            .file
            .as_ref()
            .map(|file| std::fs::read_to_string(file).map_err(|error| unreadable(file, error)))
            .transpose()?;
        let order = json!({ "sitemap": self.sitemap, "urls": sitemap::lines(&list.unwrap_or_default()).collect::<Vec<_>>(), "rate": self.rate });
        let last =
            progress::follow(&self.client, "/warm", order, |step| step["done"] == step["total"]).await?;
        say(if self.client.json { format!("{last:#}") } else { describe(&last) });
        if last["failed"] == 0 {
            Ok(())
        } else {
            Err(Failure::Failed(format!("{} of {} failed", last["failed"], last["total"])))
        }
    }
}

fn describe(end: &Value) -> String {
    let problems = progress::problems(end);
    let total = counted(end["total"].as_u64().unwrap_or(0), "URL");
    let [stored, already, not_stored, failed] =
        ["stored", "already_stored", "not_stored", "failed"].map(|name| &end[name]);
    format!(
        "{problems}{total}: {stored} stored, {already} already stored, {not_stored} not storable, {failed} failed"
    )
}
