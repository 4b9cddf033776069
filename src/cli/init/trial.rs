//! What a draft would cache. An edge is started with it and asked to explain, so the answer is by the serving path's own rules.

use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::draft::Draft;
use super::front_page::FrontPage;
use crate::cli::client::Client;
use crate::cli::output::{Failure, list, printable};
use crate::config::Config;
use crate::edge::Edge;

/// A busy port cannot keep this edge from starting, and it prints nothing.
const SETTINGS: &str = r#"
server = { listen = "127.0.0.1:0", threads = 1 }
admin.listen = "127.0.0.1:0"
log.access = "off"
"#;

const TIMEOUT: Duration = Duration::from_secs(30);

type Rows = Vec<(&'static str, String)>;

/// Rows for the front page and one of its assets, or one that says why there are none.
pub async fn what_is_cached(draft: &Draft, page: &FrontPage) -> Rows {
    let cause = match tokio::time::timeout(TIMEOUT, explain(draft, page)).await {
        Ok(Ok(rows)) => return rows,
        Ok(Err(Failure::Failed(cause) | Failure::Usage(cause))) => cause,
        Err(_) => format!("the origin took more than {} s", TIMEOUT.as_secs()),
    };
    vec![(
        "Note",
        format!("What will be cached is not known: {cause}. Try `selvedge explain /` once the edge runs."),
    )]
}

async fn explain(draft: &Draft, page: &FrontPage) -> Result<Rows, Failure> {
    let config = Config::from_toml(&format!("{SETTINGS}{}", draft.site()))?;
    if page.url.host_str().and_then(|host| config.sites.for_host(host)).is_none() {
        return Ok(vec![("Fix", "That name is not among the site's `hosts`. Add it there.".into())]);
    }
    let edge = Edge::start(config).await.map_err(|error| Failure::Failed(error.to_string()))?;
    let client = Client::of(edge.admin_address());
    let mut rows = vec![];
    for (label, url) in [("Page", &page.url)].into_iter().chain(page.asset.iter().map(|url| ("Asset", url))) {
        let explanation = client.ask("/explain", Some(json!({ "url": url.as_str() }))).await?;
        rows.push((label, verdict(url, &explanation)));
        let fix = printable(&explanation["fix"]);
        rows.extend((!fix.is_empty()).then_some(("Fix", fix)));
        if label == "Page" {
            rows.extend(list(&explanation["warnings"]).map(|warning| ("Warning", printable(warning))));
        }
    }
    Ok(rows)
}

fn verdict(url: &Url, explanation: &Value) -> String {
    let lifetime = &explanation["lifetime"];
    let path = url.path();
    match lifetime["seconds"].as_u64() {
        None => format!("{path} will not be cached. {}", printable(&explanation["cause"])),
        Some(0) => format!(
            "{path} will be stored, but has no lifetime, so the origin is asked at each use whether it has changed."
        ),
        Some(seconds) => {
            format!("{path} will be cached for {seconds} s, from {}.", printable(&lifetime["from"]))
        }
    }
}
