//! `POST /audit`: compares stored pages with the origin's, until done or until the caller hangs up.

mod check;
mod inventory;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};

use self::check::{Checker, Finding, Stale};
use self::inventory::{Batch, Endpoints, Page};
use crate::admin::error::{ApiError, parse_json, read_body};
use crate::admin::progress::{self, MAX_PROBLEMS, Problem};
use crate::admin::state::{Admin, Shared};
use crate::observe::without_secrets;
use crate::purge::{Purge, Selection};

const MAX_BODY: usize = 128 << 10;
/// Most of these wait between two fetches. Only one fetches at a time.
const AT_ONCE: usize = 8;
const MAX_LISTED: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    site: Option<String>,
    prefix: Option<String>,
    /// Requests a second.
    rate: Option<f64>,
    #[serde(default)]
    purge: bool,
}

#[derive(Default, Serialize)]
struct Report {
    total: usize,
    done: usize,
    checked: usize,
    /// The first `MAX_LISTED` of `stale_count`.
    stale: Vec<Stale>,
    stale_count: usize,
    purged: usize,
    /// How many were not compared, by cause.
    skipped: BTreeMap<&'static str, usize>,
    failed: usize,
    problems: Vec<Problem>,
    finished: bool,
}

struct Checked {
    url: String,
    finding: Finding,
    purged: Option<Result<(), String>>,
}

pub async fn audit(State(admin): Shared, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let body = read_body(body, MAX_BODY, &admin.store.budget).await?;
    let order: Order = if body.trim_ascii().is_empty() { Order::default() } else { parse_json(&body)? };
    let pace = progress::pace(order.rate.unwrap_or(5.0))?;
    let all = order.prefix.is_none();
    let prefixes = order.prefix.into_iter().collect();
    let scope = Purge { all, prefixes, site: order.site, ..Purge::default() };
    let selection = scope.resolve(&admin.snapshot.load().config.sites)?.0;
    let first = inventory::batch(&admin.store, selection.clone(), None).await?;
    let mut report = Report { total: first.total, ..Report::default() };
    let start = report.counts();

    let checker = Arc::new(Checker { admin: admin.clone(), pace: pace.into() });
    let checks =
        pages(admin, selection, first).map(move |(page, url)| check(checker.clone(), page, url, order.purge));
    let steps = checks.buffer_unordered(AT_ONCE).map(Some).chain(stream::iter([None])).map(move |checked| {
        let Some(checked) = checked else {
            return Report { finished: true, total: report.done, ..std::mem::take(&mut report) };
        };
        report.add(checked);
        report.counts()
    });
    Ok(progress::answer(&head.headers, stream::iter([start]).chain(steps)).await)
}

/// Each stored page with its URL. Pages that are stored during the audit may or may not be among them.
fn pages(
    admin: Arc<Admin>,
    selection: Selection,
    first: Batch,
) -> impl Stream<Item = (Page, Option<String>)> {
    let is_whole = first.total == first.pages.len();
    stream::unfold((first.pages, None, Endpoints::default()), move |(mut batch, last, mut endpoints)| {
        let admin = admin.clone();
        let selection = selection.clone();
        async move {
            if batch.is_empty() && !is_whole {
                batch = inventory::batch(&admin.store, selection, last).await.ok()?.pages;
            }
            let (id, page) = batch.pop_first()?;
            let url = endpoints.url_of(&page, &admin.snapshot.load_full().config).await;
            Some(((page, url), (batch, Some(id), endpoints)))
        }
    })
}

async fn check(checker: Arc<Checker>, page: Page, url: Option<String>, purges: bool) -> Checked {
    let Some(url) = url else {
        return Checked {
            url: String::new(),
            finding: Finding::Skipped("stored under other settings"),
            purged: None,
        };
    };
    let finding = checker.check(&page, &url).await;
    let is_stale = matches!(finding, Finding::Stale(_));
    let purged = if purges && is_stale { Some(purge(&checker.admin, &page, &url).await) } else { None };
    Checked { url: without_secrets(url.as_bytes()), finding, purged }
}

async fn purge(admin: &Admin, page: &Page, url: &str) -> Result<(), String> {
    // A star at the end of a URL would be refused as a mistaken prefix.
    let purge =
        Purge { urls: vec![url.replace('*', "%2A")], site: Some(page.site.to_string()), ..Purge::default() };
    let order = admin.invalidator.understand(&purge, &admin.snapshot.load().config.sites, "audit");
    let receipt = admin.invalidator.apply(&order.map_err(|error| error.to_string())?).await;
    receipt.map(drop).map_err(|error| error.to_string())
}

impl Report {
    fn add(&mut self, Checked { url, finding, purged }: Checked) {
        self.done += 1;
        self.total = self.total.max(self.done);
        let mut problem = None;
        match finding {
            Finding::Current => self.checked += 1,
            Finding::Stale(stale) => {
                (self.checked, self.stale_count) = (self.checked + 1, self.stale_count + 1);
                if self.stale.len() < MAX_LISTED {
                    self.stale.push(stale);
                }
            }
            Finding::Skipped(cause) => *self.skipped.entry(cause).or_default() += 1,
            Finding::Failed(cause) => problem = Some(cause),
        }
        match purged {
            Some(Ok(())) => self.purged += 1,
            Some(Err(cause)) => problem = Some(format!("it could not be purged: {cause}")),
            None => {}
        }
        if let Some(cause) = problem {
            self.failed += 1;
            if self.problems.len() < MAX_PROBLEMS {
                self.problems.push(Problem { url, cause });
            }
        }
    }

    /// A line of progress, which leaves the lists to the last one.
    fn counts(&self) -> Self {
        Self { stale: vec![], skipped: self.skipped.clone(), problems: vec![], ..*self }
    }
}
