//! `selvedge warm`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::client::Client;
use super::output::{Failure, say};
use crate::admin::{PROGRESS_TYPE, sitemap};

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
        let mut response = self.client.send("/warm", Some(order), PROGRESS_TYPE).await?;
        if response.headers().get(http::header::CONTENT_TYPE).is_none_or(|kind| kind != PROGRESS_TYPE) {
            return self
                .client
                .read(response)
                .await
                .and(Err(Failure::Failed("that is not the admin API; check --admin".into())));
        }
        let (mut pending, mut last) = (vec![], Value::Null);
        while let Some(Ok(frame)) = response.frame().await {
            pending.extend_from_slice(&frame.into_data().unwrap_or_default());
            while let Some(end) = memchr::memchr(b'\n', &pending) {
                last = serde_json::from_slice(pending.drain(..=end).as_slice()).unwrap_or_default();
                show_progress(&format!("{} of {} URLs", last["done"], last["total"]));
            }
        }
        show_progress("");
        if last.is_null() || last["done"] != last["total"] {
            return Err(Failure::Failed("the edge hung up before it had finished".into()));
        }
        say(if self.client.json { format!("{last:#}") } else { describe(&last) });
        if last["failed"] == 0 {
            Ok(())
        } else {
            Err(Failure::Failed(format!("{} of {} failed", last["failed"], last["total"])))
        }
    }
}

/// Replaces the line of progress, if a person is watching.
fn show_progress(text: &str) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        write!(terminal, "\r\x1b[K{text}").ok();
    }
}

fn describe(end: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().replace(char::is_control, "?");
    let problems = end["problems"].as_array().into_iter().flatten();
    let problems: String =
        problems.map(|problem| format!("{}: {}\n", text(&problem["url"]), text(&problem["cause"]))).collect();
    let [total, stored, already, not_stored, failed] =
        ["total", "stored", "already_stored", "not_stored", "failed"].map(|name| &end[name]);
    format!(
        "{problems}{total} URLs: {stored} stored, {already} already stored, {not_stored} not storable, {failed} failed"
    )
}
