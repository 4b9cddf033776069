//! Checks one stored page against the origin.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::Interval;

use super::inventory::Page;
use crate::admin::objects::tag_names;
use crate::admin::state::Admin;
use crate::admin::tools::compare::Difference;
use crate::admin::tools::page_text::{TOO_LARGE, Unread, differences, text_of};
use crate::body::Body;
use crate::cache::Decision;
use crate::fetch::{self, Purpose, RequestContext};
use crate::observe::{Reason, Verdict, without_secrets};
use crate::policy::cache::storability;
use crate::policy::headers::tags;
use crate::store::Object;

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
        let stored = text_of(
            meta.status,
            &meta.head.to_map(),
            Body::stored(&object.content),
            &self.admin.store.budget,
        )
        .await?;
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
            (lines, pages) = differences(&self.admin.cpu, &meta.site, pages).await?;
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
            let context = RequestContext::of_operator(snapshot.clone(), request, Purpose::WarmUp);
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
        Ok(text_of(head.status, &head.headers, body.passed_on(), &self.admin.store.budget).await?)
    }
}

const GONE: &str = "expired, purged or replaced";

impl From<Unread> for Finding {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Skipped(cause) => Self::Skipped(cause),
            Unread::Failed(cause) => Self::Failed(cause),
        }
    }
}
