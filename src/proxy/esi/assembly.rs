//! Gets the fragments of one page for one visitor. Each is a subrequest, and goes through the pipeline as any request does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::page::{Fragment, Page};
use super::template::{self, Read};
use crate::body::{Body, Content, Holding, collect_in_place, collect_in_place_while};
use crate::cache::{Served, Source};
use crate::fetch::RequestContext;
use crate::inspect::esi::{self, Include, MAX_BYTES, MAX_DEPTH, MAX_INCLUDES, Node, Template, Try};
use crate::memory::Part;
use crate::observe::Reason::{self, FragmentFailed};
use crate::origin::{Priority, Upload};
use crate::policy::headers::cache_control::Directives;
use crate::policy::headers::encoding;
use crate::proxy::progress::Progress;
use crate::proxy::{Proxy, admission};

/// So that one page cannot take all of an origin's slots.
const AT_ONCE: usize = 32;
/// From all of a page's fragments together. A browser keeps fewer than this for one site.
const MAX_COOKIES: usize = 256;

pub struct Assembly {
    proxy: Arc<Proxy>,
    /// What each fragment is asked for with.
    pub headers: HeaderMap,
    includes: AtomicUsize,
    bytes: AtomicUsize,
    /// Of those, the bytes of fragments that were fetched for this page.
    fetched_bytes: AtomicUsize,
    at_once: Semaphore,
    /// Has a token for each fragment that may yet add to the page's head.
    heads: TaskTracker,
    has_no_store: AtomicBool,
    /// Each with the number of its include.
    cookies: Mutex<Vec<(usize, HeaderValue)>>,
    /// Why the page has failed, if it has.
    failure: OnceLock<Reason>,
}

/// One include's way through its sources.
struct Including {
    /// Includes are numbered as they are met.
    number: usize,
    depth: usize,
    /// Given up once the head of its last possible source is known.
    head: Option<TaskTrackerToken>,
}

impl Assembly {
    pub fn new(proxy: &Arc<Proxy>, page: &RequestContext) -> Arc<Self> {
        // A login holds for one origin connection, and a warm-up takes only slots that are free.
        let is_one_by_one = page.pinned().is_some() || page.priority() == Priority::Background;
        Arc::new(Self {
            proxy: proxy.clone(),
            headers: esi::fragment_headers(&page.request),
            includes: 0.into(),
            bytes: 0.into(),
            fetched_bytes: 0.into(),
            at_once: Semaphore::new(if is_one_by_one { 1 } else { AT_ONCE }),
            heads: TaskTracker::new(),
            has_no_store: false.into(),
            cookies: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    /// Resolves once no fragment can add to the page's head any more.
    pub async fn heads_known(&self) {
        self.heads.close();
        self.heads.wait().await;
    }

    /// Fails if a fragment has failed that the page cannot do without.
    pub fn check(&self) -> Result<(), Reason> {
        self.failure.get().map_or(Ok(()), |reason| Err(*reason))
    }

    /// Whether every fragment allows it.
    pub fn may_be_stored(&self) -> bool {
        !self.has_no_store.load(Relaxed)
    }

    /// What the fragments have set, in the order of their includes.
    pub fn take_cookies(&self) -> impl Iterator<Item = HeaderValue> {
        let mut cookies = std::mem::take(&mut *self.cookies.lock());
        cookies.sort_by_key(|(number, _)| *number);
        cookies.into_iter().map(|(_, cookie)| cookie)
    }

    /// Starts on every include. `parent` is the request that `template` answers.
    pub fn expand(
        self: &Arc<Self>,
        template: &Template,
        parent: &Arc<RequestContext>,
        depth: usize,
    ) -> Result<Page, Reason> {
        if template.is_past_limit {
            return Err(FragmentFailed);
        }
        self.expand_within(&template.text, &template.nodes, parent, depth, depth == 0)
    }

    /// With `is_page`, nothing stands in for these nodes if they fail.
    fn expand_within(
        self: &Arc<Self>,
        text: &Bytes,
        nodes: &[Node],
        parent: &Arc<RequestContext>,
        depth: usize,
        is_page: bool,
    ) -> Result<Page, Reason> {
        let count = nodes.iter().filter(|node| !matches!(node, Node::Text(_))).count();
        let first_number = self.includes.fetch_add(count, Relaxed);
        if first_number + count > MAX_INCLUDES {
            return Err(FragmentFailed);
        }
        let mut numbers = first_number..;
        let mut page = Page::with_capacity(nodes.len());
        for node in nodes {
            let awaited = match node {
                Node::Text(range) => {
                    self.count(range.len())?;
                    page.push(text.slice(range.clone()));
                    continue;
                }
                Node::Include(include) => {
                    self.include(include, numbers.next().unwrap_or_default(), parent, depth, &mut page)?
                }
                Node::Try(branches) => {
                    Some(self.clone().attempt(text.clone(), branches.clone(), parent.clone(), depth))
                }
            };
            if let Some(fragment) = awaited {
                let assembly = self.clone();
                // A task of its own, so that a visitor who reads slowly holds no slot at the origin.
                page.spawn(async move {
                    let fragment = fragment.await;
                    if is_page && let Err(reason) = fragment {
                        assembly.failure.get_or_init(|| reason);
                    }
                    fragment
                });
            }
        }
        Ok(page)
    }

    /// Adds the fragment to `page` if it is in memory as it is to be sent. Otherwise it gives what will fetch it.
    fn include(
        self: &Arc<Self>,
        include: &Include,
        number: usize,
        parent: &Arc<RequestContext>,
        depth: usize,
        page: &mut Page,
    ) -> Result<Option<BoxFuture<'static, Fragment>>, Reason> {
        let sources = if depth < MAX_DEPTH { &include.sources[..] } else { &[] };
        let mut contexts = sources
            .iter()
            .filter_map(|source| {
                esi::fragment_request(&parent.request, source, &self.headers, &parent.snapshot.config)
            })
            .map(|request| parent.subrequest(request));
        let Some(first) = contexts.next() else {
            return if include.is_optional { Ok(None) } else { Err(FragmentFailed) };
        };
        let progress = self.proxy.begin_subrequest(&first);
        if let Some(bytes) = self.ready_to_send(&first, &progress) {
            self.count(bytes.len())?;
            page.push(bytes);
            return Ok(None);
        }
        let charge = admission::reserve_for(&first.request, first.client(), &self.proxy.cache.store.budget)
            .ok_or(Reason::Overloaded)?;
        let alternative = contexts.next();
        let is_optional = include.is_optional;
        let assembly = self.clone();
        let mut including = Including { number, depth: depth + 1, head: Some(self.heads.token()) };
        Ok(Some(Box::pin(async move {
            let _charge = charge;
            let mut fragment = assembly
                .fetch(&first, progress, &mut including, alternative.is_none())
                .await
                .map_err(for_page);
            if let Some(alternative) = alternative.filter(|_| may_be_made_up_for(&fragment)) {
                let progress = assembly.proxy.begin_subrequest(&alternative);
                fragment = match assembly
                    .fetch(&alternative, progress, &mut including, true)
                    .await
                    .map_err(for_page)
                {
                    // The first reason may say more.
                    Err(FragmentFailed) => fragment,
                    other => other,
                };
            }
            if is_optional && may_be_made_up_for(&fragment) { Ok(vec![]) } else { fragment }
        })))
    }

    /// `esi:try`.
    fn attempt(
        self: Arc<Self>,
        text: Bytes,
        branches: Arc<Try>,
        parent: Arc<RequestContext>,
        depth: usize,
    ) -> BoxFuture<'static, Fragment> {
        let head = self.heads.token();
        Box::pin(async move {
            let _head = head;
            let mut fragment = Err(FragmentFailed);
            for nodes in [&branches.attempt, &branches.except] {
                if may_be_made_up_for(&fragment) {
                    fragment = async {
                        self.expand_within(&text, nodes, &parent, depth, false)?.into_pieces().await
                    }
                    .await;
                }
            }
            fragment
        })
    }

    fn ready_to_send(&self, context: &RequestContext, progress: &Progress) -> Option<Bytes> {
        let Progress::Hit(hit) = progress else { return None };
        let Content::Whole(bytes) = &hit.object.content else { return None };
        let meta = &hit.object.meta;
        let is_plain = meta.status == StatusCode::OK
            && meta.head.get(&header::CONTENT_ENCODING).is_none()
            && !template::may_be_template(context.route(), &hit.object);
        if meta.terms.restricts_clients {
            self.note_directives(&meta.head.to_map());
        }
        is_plain.then(|| bytes.clone())
    }

    async fn fetch(
        self: &Arc<Self>,
        context: &Arc<RequestContext>,
        progress: Progress,
        including: &mut Including,
        is_last: bool,
    ) -> Fragment {
        let permit = self.at_once.acquire().await;
        let found =
            self.proxy.resume(context, progress, Upload::none()).await.map_err(|failure| failure.reason)?;
        let Served { source, withheld, .. } = found.into_served();
        match template::read(&self.proxy, context, source, self.holding()).await? {
            Read::Template(status, headers, template) => {
                // Its own includes need permits.
                drop(permit);
                self.accept(including, status, &headers, &withheld)?;
                self.expand(&template, context, including.depth)?.into_pieces().await
            }
            Read::Plain(Source::Object(object)) if object.content.slicing().is_some() => Err(FragmentFailed),
            Read::Plain(source) => {
                let mut response = template::whole(source);
                if let Err(reason) = self.accept(including, response.status(), response.headers(), &withheld)
                {
                    keep_login(&self.proxy, context, response.body_mut()).await;
                    return Err(reason);
                }
                if is_last {
                    including.head = None;
                }
                self.read_plain(context, response).await
            }
        }
    }

    async fn read_plain(&self, context: &RequestContext, response: Response<Body>) -> Fragment {
        let (head, mut body) = response.into_parts();
        let budget = self.proxy.cache.store.budget.clone();
        let room = MAX_BYTES.saturating_sub(self.bytes.load(Relaxed));
        let mut pieces = collect_in_place_while(self.holding(), &mut body, room, &budget).await?;
        if encoding::is_encoded(&head.headers) {
            let hold = move |_: &_, plain: &[u8]| {
                Some(budget.reserve(Part::Downloads, plain.len() as u64)?.attach(plain.into()))
            };
            let decoded = self.proxy.cache.fetcher.with_decoded(context, head.headers, pieces, hold).await;
            pieces = vec![decoded.ok_or(FragmentFailed)?.ok_or(Reason::Overloaded)?];
        }
        let length = pieces.iter().map(Bytes::len).sum();
        self.fetched_bytes.fetch_add(length, Relaxed);
        self.count(length)?;
        Ok(pieces)
    }

    fn holding(&self) -> Holding {
        Holding(self.fetched_bytes.load(Relaxed) as u64)
    }

    /// Takes what a fragment's head means for the page's. An error page or a redirect is no part of a page.
    fn accept(
        &self,
        including: &Including,
        status: StatusCode,
        headers: &HeaderMap,
        withheld: &HeaderMap,
    ) -> Result<(), Reason> {
        self.note_directives(headers);
        if !matches!(status, StatusCode::OK | StatusCode::NO_CONTENT) {
            return Err(FragmentFailed);
        }
        let mut cookies = self.cookies.lock();
        for cookie in [headers, withheld].into_iter().flat_map(|fields| fields.get_all(header::SET_COOKIE)) {
            if cookies.iter().all(|(_, known)| known != cookie) {
                (cookies.len() < MAX_COOKIES).then_some(()).ok_or(FragmentFailed)?;
                self.count(cookie.len())?;
                cookies.push((including.number, cookie.clone()));
            }
        }
        Ok(())
    }

    fn note_directives(&self, headers: &HeaderMap) {
        self.has_no_store.fetch_or(Directives::of(headers).no_store, Relaxed);
    }

    fn count(&self, bytes: usize) -> Result<(), Reason> {
        (self.bytes.fetch_add(bytes, Relaxed) + bytes <= MAX_BYTES).then_some(()).ok_or(FragmentFailed)
    }
}

/// Reads a body that is not wanted, if leaving it unread would close a connection that the visitor has logged in.
pub async fn keep_login(proxy: &Proxy, context: &RequestContext, body: &mut Body) {
    if context.pinned().is_some() {
        collect_in_place(body, MAX_BYTES, &proxy.cache.store.budget).await.ok();
    }
}

/// Why a page fails whose fragment has failed for `reason`. If the edge declined to ask the origin, the visitor is told
/// the same as for any other page.
fn for_page(reason: Reason) -> Reason {
    match reason {
        Reason::Maintenance
        | Reason::RateLimited
        | Reason::Overloaded
        | Reason::OriginBusy
        | Reason::UnknownPath
        | Reason::TooManyWaiters
        | Reason::OnlyIfCached => reason,
        _ => FragmentFailed,
    }
}

/// Whether `alt`, `onerror` or `esi:except` applies. They are for a fragment that cannot be had, and not for a visitor who
/// is refused or an edge that is short of memory.
fn may_be_made_up_for(fragment: &Fragment) -> bool {
    fragment.as_ref().is_err_and(|reason| !matches!(reason, Reason::RateLimited | Reason::Overloaded))
}
