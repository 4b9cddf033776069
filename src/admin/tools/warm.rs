//! `POST /warm`: fetches a list of URLs through the cache, at a steady pace, until done or until the
//! caller hangs up.

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use tokio::time::Interval;

use super::sitemap;
use crate::admin::error::{ApiError, parse_json, read_body};
use crate::admin::progress::{self, MAX_PROBLEMS, Problem};
use crate::admin::state::{Admin, Shared};
use crate::observe::{Reason, Verdict};
use crate::policy::headers::accept;

const MAX_BODY: usize = 64 << 20;
const AT_ONCE: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    sitemap: Option<String>,
    #[serde(default)]
    urls: Vec<String>,
    /// Requests a second.
    rate: Option<f64>,
}

#[derive(Clone, Default, Serialize)]
struct Progress {
    total: usize,
    done: usize,
    stored: usize,
    already_stored: usize,
    not_stored: usize,
    failed: usize,
    /// The first few URLs that were not stored, and why.
    problems: Vec<Problem>,
}

enum Warmed {
    Stored,
    AlreadyStored,
    NotStored(String),
    Failed(String),
}

pub async fn warm(State(admin): Shared, request: axum::extract::Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let Order { sitemap, mut urls, rate } =
        parse_json(&read_body(body, MAX_BODY, &admin.store.budget).await?)?;
    let pace = progress::pace(rate.unwrap_or(10.0))?;
    if (sitemap.is_none() && urls.is_empty()) || urls.len() > sitemap::MAX_URLS {
        return Err(ApiError::bad_request(format!(
            "give a `sitemap`, or from 1 to {} `urls`",
            sitemap::MAX_URLS
        )));
    }
    let mut unread = vec![];
    if let Some(first) = sitemap {
        let pages;
        (pages, unread) = sitemap::pages(&admin, first.trim()).await.map_err(ApiError::bad_request)?;
        urls.extend(pages);
    }
    let mut seen = HashSet::new();
    urls.retain(|url| seen.insert(url.clone()));
    let mut progress = Progress { total: urls.len() + unread.len(), ..Progress::default() };
    unread.into_iter().for_each(|(url, cause)| progress.add(url, Warmed::Failed(cause)));
    let start = progress.clone();
    let steps = stream::iter([start]).chain(paced(admin, urls, pace).map(move |(url, warmed)| {
        progress.add(url, warmed);
        let is_last = progress.done == progress.total;
        Progress {
            problems: if is_last { std::mem::take(&mut progress.problems) } else { vec![] },
            ..progress
        }
    }));
    Ok(progress::answer(&head.headers, steps).await)
}

fn paced(admin: Arc<Admin>, urls: Vec<String>, mut pace: Interval) -> impl Stream<Item = (String, Warmed)> {
    let ticks = stream::poll_fn(move |context| pace.poll_tick(context).map(Some));
    let warm = move |(url, _): (String, _)| {
        let admin = admin.clone();
        async move { (url.clone(), warm_one(&admin, &url).await) }
    };
    stream::iter(urls).zip(ticks).map(warm).buffer_unordered(AT_ONCE)
}

async fn warm_one(admin: &Admin, url: &str) -> Warmed {
    let snapshot = admin.snapshot.load_full();
    // As a browser would ask, so that the variant stored is the one that browsers get.
    let headers = HeaderMap::from_iter([
        (header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, br")),
        (header::ACCEPT, HeaderValue::from_static(accept::BROWSER_PAGE)),
    ]);
    let request = match admin.request_for(url, headers, &snapshot.config) {
        Ok(request) => request,
        Err(cause) => return Warmed::Failed(cause),
    };
    if let Some(reason) = request.bypass {
        return Warmed::NotStored(reason.cause().into());
    }
    let mut answer = crate::proxy::warm(&admin.proxy, &snapshot, request.clone()).await;
    let status = answer.response.status();
    let outcome = answer.outcome;
    match outcome
        .reason
        .filter(|reason| !matches!(reason, Reason::Peer | Reason::Unconfirmed | Reason::FileChanged))
    {
        Some(reason) if outcome.origin_status.is_none() && status.as_u16() >= 400 => {
            Warmed::Failed(reason.cause().into())
        }
        _ if status.as_u16() >= 400 => Warmed::Failed(format!("it answered {status}")),
        Some(reason) => Warmed::NotStored(reason.cause().into()),
        // Read even on a hit, since a large file may lack some of its slices.
        None => loop {
            match answer.response.frame().await {
                Some(Ok(_)) => {}
                Some(Err(error)) => break Warmed::Failed(error.to_string()),
                None if outcome.verdict == Verdict::Hit => break Warmed::AlreadyStored,
                None if admin.proxy.cache.fetcher.was_too_large(&request) => {
                    break Warmed::NotStored(Reason::TooLarge.cause().into());
                }
                None => break Warmed::Stored,
            }
        },
    }
}

impl Progress {
    fn add(&mut self, url: String, warmed: Warmed) {
        let (count, cause) = match warmed {
            Warmed::Stored => (&mut self.stored, None),
            Warmed::AlreadyStored => (&mut self.already_stored, None),
            Warmed::NotStored(cause) => (&mut self.not_stored, Some(cause)),
            Warmed::Failed(cause) => (&mut self.failed, Some(cause)),
        };
        *count += 1;
        self.done += 1;
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.extend(cause.map(|cause| Problem { url, cause }));
        }
    }
}
