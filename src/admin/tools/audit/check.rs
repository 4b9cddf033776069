//! Checks one stored page against the origin.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Interval;

use super::compare::{self, Difference};
use super::inventory::Page;
use crate::admin::objects::tag_names;
use crate::admin::state::Admin;
use crate::body::Body;
use crate::cache::Decision;
use crate::fetch::{self, Purpose, RequestContext};
use crate::inspect::decode::{Undecoded, decoded};
use crate::net::BoxError;
use crate::observe::{Reason, Verdict, without_secrets};
use crate::policy::cache::storability;
use crate::policy::headers::tags;
use crate::store::Object;

const MAX_PAGE: usize = 2 << 20;
/// Long enough for a time in whole seconds to change.
const BETWEEN_FETCHES: Duration = Duration::from_millis(1100);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

pub enum Finding {
    Current,
    Stale(Stale),
    /// Not compared, and why.
    Skipped(&'static str),
    Failed(String),
}

#[derive(Serialize)]
pub struct Stale {
    url: String,
    tags: Vec<String>,
    age: u64,
    lines: Vec<Difference>,
}

pub struct Checker {
    pub admin: Arc<Admin>,
    /// Held for the length of a fetch, so that the origin has only one from the audit at a time.
    pub pace: Mutex<Interval>,
}

impl Checker {
    pub async fn check(&self, page: &Page, url: &str) -> Finding {
        self.try_check(page, url).await.unwrap_or_else(|unchecked| unchecked)
    }

    async fn try_check(&self, page: &Page, url: &str) -> Result<Finding, Finding> {
        let (context, object) = self.find(page, url).await?;
        let meta = &object.meta;
        if object.content.slicing().is_some() {
            return Err(Finding::Skipped(TOO_LARGE));
        }
        let stored = text_of(meta.status, &meta.head.to_map(), Body::stored(&object.content)).await?;
        let fetched = self.fetch(&context).await?;
        if stored == fetched {
            return Ok(Finding::Current);
        }
        let mut pages = vec![stored, fetched];
        let mut lines = vec![];
        // A third fetch is made only before an alarm, in case the second was the same by chance.
        for _ in 0..2 {
            tokio::time::sleep(BETWEEN_FETCHES).await;
            pages.push(self.fetch(&context).await?);
            (lines, pages) = differences(pages).await?;
            if lines.is_empty() {
                return Ok(Finding::Current);
            }
        }
        // A purge may have come meanwhile.
        self.find(page, url).await?;
        let tags = tag_names(tags::named(meta.head.tags()));
        let age = meta.terms.age(self.admin.clock.now());
        Ok(Finding::Stale(Stale { url: without_secrets(url.as_bytes()), tags, age, lines }))
    }

    /// The stored page, and a request for which it is a hit.
    async fn find(&self, page: &Page, url: &str) -> Result<(Arc<RequestContext>, Arc<Object>), Finding> {
        let snapshot = self.admin.snapshot.load_full();
        let mut cause = GONE;
        for request in page.requests(url, &self.admin, &snapshot.config) {
            if request.bypass.is_some() {
                continue;
            }
            let context = RequestContext::new(snapshot.clone(), request, Purpose::WarmUp);
            let (decision, stored) = self.admin.proxy.cache.dry_run(&context).await;
            let is_it = |object: &Arc<Object>| object.meta.order == page.id.1;
            if let Decision::Serve(hit) = decision
                && is_it(&hit.object)
                && hit.outcome.verdict == Verdict::Hit
            {
                return Ok((context, hit.object));
            }
            match stored.objects().chain(stored.errors()).find(|object| is_it(object)) {
                Some(object) if object.meta.is_for(&context.request, context.route()) => {
                    return Err(Finding::Skipped(GONE));
                }
                Some(_) => cause = "varies by a request header whose value is not kept",
                None => {}
            }
        }
        Err(Finding::Skipped(cause))
    }

    async fn fetch(&self, context: &RequestContext) -> Result<String, Finding> {
        let mut pace = self.pace.lock().await;
        pace.tick().await;
        let response = loop {
            match fetch::ask_plainly(&self.admin.proxy.cache.fetcher, context).await {
                Ok((response, _)) => break response,
                Err(Reason::OriginBusy) => tokio::time::sleep(BUSY_PAUSE).await,
                Err(reason) => return Err(Finding::Failed(reason.cause().into())),
            }
        };
        let (head, body) = response.into_parts();
        if head.status.is_server_error() || storability::is_about_request(head.status) {
            return Err(Finding::Failed(format!("the origin answered {}", head.status)));
        }
        text_of(head.status, &head.headers, body).await
    }
}

const GONE: &str = "expired, purged or replaced";
const TOO_LARGE: &str = "larger than 2 MiB";

/// The status, any `Location` and the decoded body.
async fn text_of<B>(status: StatusCode, headers: &HeaderMap, body: B) -> Result<String, Finding>
where
    B: http_body::Body<Error: Into<BoxError>>,
{
    let body = match Limited::new(body, MAX_PAGE).collect().await {
        Ok(body) => [body.to_bytes()],
        Err(error) if error.is::<http_body_util::LengthLimitError>() => {
            return Err(Finding::Skipped(TOO_LARGE));
        }
        Err(error) => return Err(Finding::Failed(format!("its body broke off: {error}"))),
    };
    let body = decoded(headers, &body, MAX_PAGE).map_err(|error| match error {
        Undecoded::TooLarge => Finding::Skipped(TOO_LARGE),
        Undecoded::Unreadable => Finding::Skipped("in a coding that cannot be read"),
    })?;
    let location = headers.get(header::LOCATION).map(|to| format!(" to {}", without_secrets(to.as_bytes())));
    Ok(format!("Status {status}{}\n{}", location.unwrap_or_default(), String::from_utf8_lossy(&body)))
}

/// `pages` are the stored one and then those fetched. Comparisons take turns, off the serving threads.
async fn differences(pages: Vec<String>) -> Result<(Vec<Difference>, Vec<String>), Finding> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let compare = move || {
        let _turn = turn;
        (compare::differences(&pages[0], &pages[1], &pages[2..]), pages)
    };
    tokio::task::spawn_blocking(compare).await.map_err(|error| Finding::Failed(error.to_string()))
}
