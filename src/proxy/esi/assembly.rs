//! Gets the fragments of one page for one visitor. Each is a request of that visitor's, and passes the same guards.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode, header};
use tokio::sync::Semaphore;

use super::page::{Fragment, Page};
use super::template::{self, Read};
use crate::body::{Content, collect_in_place};
use crate::cache::Source;
use crate::fetch::RequestContext;
use crate::inspect::esi::{self, Include, MAX_BYTES, MAX_DEPTH, MAX_INCLUDES, Template};
use crate::memory::Part;
use crate::observe::Reason::{self, FragmentFailed};
use crate::origin::Upload;
use crate::policy::Request;
use crate::policy::headers::cache_control::Directives;
use crate::policy::headers::encoding;
use crate::proxy::{Proxy, access, synthetic};

/// So that one page cannot take all of an origin's places.
const AT_ONCE: usize = 32;

pub struct Assembly {
    proxy: Arc<Proxy>,
    page: Arc<RequestContext>,
    /// What each fragment is asked for with.
    pub headers: HeaderMap,
    includes: AtomicUsize,
    bytes: AtomicUsize,
    has_no_store: AtomicBool,
    turns: Semaphore,
}

/// What keeps a whole connection from the store also keeps its page's parts from it.
pub fn call_for(page: &RequestContext, mut request: Request) -> Arc<RequestContext> {
    request.bypass = inherited_bypass(page).or(request.bypass);
    RequestContext::of_visitor(page.snapshot.clone(), request, page.client.clone())
}

fn inherited_bypass(page: &RequestContext) -> Option<Reason> {
    let is_logged_in = page.request.bypass == Some(Reason::ConnectionLogin);
    if is_logged_in { page.request.bypass } else { page.client.is_draining.then_some(Reason::Draining) }
}

impl Assembly {
    pub fn new(proxy: &Arc<Proxy>, page: &Arc<RequestContext>) -> Arc<Self> {
        Arc::new(Self {
            proxy: proxy.clone(),
            page: page.clone(),
            headers: esi::fragment_headers(&page.request),
            includes: 0.into(),
            bytes: 0.into(),
            has_no_store: false.into(),
            // A login holds for one origin connection, which carries one request at a time.
            turns: Semaphore::new(if page.client.pinned.is_some() { 1 } else { AT_ONCE }),
        })
    }

    /// Whether every fragment so far allows it.
    pub fn may_be_stored(&self) -> bool {
        !self.has_no_store.load(Relaxed)
    }

    /// Starts on every include. `parent` is the request that `template` answers.
    pub fn expand(
        self: &Arc<Self>,
        template: &Template,
        parent: &Request,
        depth: usize,
    ) -> Result<Page, Reason> {
        let count = template.includes.len();
        if self.includes.fetch_add(count, Relaxed) + count > MAX_INCLUDES {
            return Err(FragmentFailed);
        }
        self.count(template.text.len())?;
        let mut page = Page::with_capacity(2 * count + 1);
        let mut sent = 0;
        for include in &template.includes {
            page.push(template.text.slice(sent..include.at));
            sent = include.at;
            self.include(include, parent, depth, &mut page)?;
        }
        page.push(template.text.slice(sent..));
        Ok(page)
    }

    fn include(
        self: &Arc<Self>,
        include: &Include,
        parent: &Request,
        depth: usize,
        page: &mut Page,
    ) -> Result<(), Reason> {
        let config = &self.page.snapshot.config;
        let sources = if depth < MAX_DEPTH { &include.sources[..] } else { &[] };
        let mut requests =
            sources.iter().filter_map(|source| esi::fragment_request(parent, source, &self.headers, config));
        let Some(first) = requests.next() else {
            return if include.is_optional { Ok(()) } else { Err(FragmentFailed) };
        };
        if let Some(bytes) = self.at_once(&first) {
            self.count(bytes.len())?;
            page.push(bytes);
            return Ok(());
        }
        let charge = self.proxy.reserve(&first, &self.page.client).ok_or(Reason::Overloaded)?;
        let (requests, assembly): (Vec<_>, _) = ([first].into_iter().chain(requests).collect(), self.clone());
        let is_optional = include.is_optional;
        // A task of its own, so that a visitor who reads slowly holds no place at the origin.
        page.spawn(async move {
            let _charge = charge;
            for request in requests {
                if let Ok(pieces) = assembly.fragment(request, depth + 1).await {
                    return Ok(pieces);
                }
            }
            if is_optional { Ok(vec![]) } else { Err(FragmentFailed) }
        });
        Ok(())
    }

    /// A fragment that is in memory as it is to be sent.
    fn at_once(&self, request: &Request) -> Option<Bytes> {
        let cache = &self.proxy.cache;
        let snapshot = &self.page.snapshot;
        let route = snapshot.route(request);
        let is_for_cache = request.guarded.is_none()
            && route.own_answer.is_none()
            && request.bypass.or(inherited_bypass(&self.page)).is_none();
        let object = is_for_cache.then(|| cache.hit(snapshot, request, cache.clock.now()))??.object;
        let Content::Whole(bytes) = &object.content else { return None };
        let is_plain = object.meta.status == StatusCode::OK
            && object.meta.head.get(&header::CONTENT_ENCODING).is_none()
            && !template::may_be_template(route, &object);
        if object.meta.terms.restricts_clients {
            self.note(&object.meta.head.to_map());
        }
        is_plain.then(|| bytes.clone())
    }

    fn fragment(self: &Arc<Self>, request: Request, depth: usize) -> BoxFuture<'_, Fragment> {
        Box::pin(async move {
            let proxy = &self.proxy;
            let context = call_for(&self.page, request);
            if let Some(guarded) = &context.request.guarded {
                access::check(guarded, context.request.arrival.client)
                    .decide(&proxy.verifier, &context.route().site)
                    .await?;
            }
            let turn = self.turns.acquire().await;
            let read = match synthetic::own_answer(&context.request, context.route()) {
                Some(answer) => Read::Plain(Source::Passed(answer.response)),
                None => {
                    let found = proxy.bypass_or_cache(&context, Upload::none()).await;
                    template::read(proxy, &context, found.map_err(|failure| failure.reason)?.served.source)
                        .await?
                }
            };
            match read {
                Read::Plain(Source::Object(object)) if object.content.slicing().is_some() => {
                    Err(FragmentFailed)
                }
                Read::Plain(source) => {
                    let (head, mut body) = template::whole(source).into_parts();
                    self.accept(head.status, &head.headers)?;
                    let budget = proxy.cache.store.budget.clone();
                    let room = MAX_BYTES.saturating_sub(self.bytes.load(Relaxed));
                    let mut pieces = collect_in_place(&mut body, room, &budget).await?;
                    if encoding::is_encoded(&head.headers) {
                        let hold = move |_: &_, plain: &[u8]| {
                            Some(budget.reserve(Part::Downloads, plain.len() as u64)?.attach(plain.into()))
                        };
                        pieces = vec![
                            proxy
                                .cache
                                .fetcher
                                .with_decoded(&context, head.headers, pieces, hold)
                                .await
                                .flatten()
                                .ok_or(FragmentFailed)?,
                        ];
                    }
                    self.count(pieces.iter().map(Bytes::len).sum())?;
                    Ok(pieces)
                }
                Read::Template(status, headers, template) => {
                    // Its own includes need turns.
                    drop(turn);
                    self.accept(status, &headers)?;
                    self.expand(&template, &context.request, depth)?.into_pieces().await
                }
            }
        })
    }

    /// An error page or a redirect is no part of a page.
    fn accept(&self, status: StatusCode, headers: &HeaderMap) -> Result<(), Reason> {
        self.note(headers);
        matches!(status, StatusCode::OK | StatusCode::NO_CONTENT).then_some(()).ok_or(FragmentFailed)
    }

    fn note(&self, headers: &HeaderMap) {
        self.has_no_store.fetch_or(Directives::of(headers).no_store, Relaxed);
    }

    fn count(&self, bytes: usize) -> Result<(), Reason> {
        (self.bytes.fetch_add(bytes, Relaxed) + bytes <= MAX_BYTES).then_some(()).ok_or(FragmentFailed)
    }
}
