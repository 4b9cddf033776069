//! Large files, with a disk. The stored object is only a head; its body is fetched and kept in aligned
//! slices, as they are read. A slice's key holds the head's random id, and it is taken only if it has the
//! head's validator and length, so two versions of a file are never mixed.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;

use super::body::Polled;
use super::exchange::Exchange;
use super::lookup::Need;
use super::respond::Plan;
use super::{Answer, Body};
use crate::flight::{FetchScope, Joined, Landing, Permit, Shared};
use crate::observe::{Forward, Outcome, Reason, Verdict};
use crate::origin::OriginBody;
use crate::policy::conditional::Validators;
use crate::policy::storability;
use crate::policy::{Audience, Key, KeyBuilder, encoding, fields, range};
use crate::store::disk::Disk;
use crate::store::{CHUNK, Content, Head, Insertion, Meta, Object, SEGMENT, Slicing};

const SLICE: u64 = 1 << 20;

/// A range of a sliced object, read one slice at a time.
pub struct Slices {
    exchange: Arc<Exchange>,
    head: Arc<Object>,
    slicing: Slicing,
    pub range: Range<u64>,
    /// What is left to send of the slice in hand.
    current: Body,
    loading: Option<BoxFuture<'static, Loaded>>,
    /// Whether the next slice to be fetched is the request's first cost to the origin.
    unpaid: bool,
}

/// A slice, and whether it came from the origin. `Reason::Partial` means that the origin's answer is no slice of this file.
type Loaded = Result<(Content, bool), Reason>;

impl Exchange {
    /// The first slice is in hand before the head goes out, so that its failure can still be a proper answer.
    pub fn serve_sliced(
        self: Arc<Self>,
        head: Arc<Object>,
        slicing: Slicing,
        outcome: Outcome,
    ) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let slices = Slices {
                exchange: self.clone(),
                head: head.clone(),
                slicing,
                range: 0..slicing.length,
                current: Body::empty(),
                loading: None,

                unpaid: outcome.forward.is_none(),
            };
            let plan = Plan::new(&head.meta, Body::Sliced(Box::new(slices)), &self.request, self.route());
            let mut answer = plan.render(HeaderMap::new(), outcome, self.cache.clock.now());
            let Body::Sliced(slices) = answer.response.body_mut() else { return answer };
            if self.request.method == Method::HEAD {
                return answer;
            }
            let missed = Outcome {
                forward: outcome.forward.or(Some(Forward::Partial)),
                verdict: Verdict::Miss,
                ..answer.outcome
            };
            match std::future::poll_fn(|context| slices.poll_slice(context)).await {
                Ok(true) => Answer { outcome: missed, ..answer },
                Ok(false) => answer,
                Err(Reason::Partial) => {
                    self.read_without_filling(Need::new(Forward::Partial), Reason::Partial).await
                }
                Err(reason) => Answer::failure(Outcome::forwarded(Forward::Partial), reason),
            }
        })
    }
}

impl Slices {
    pub fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        if self.range.is_empty() {
            return Poll::Ready(None);
        }
        ready!(self.poll_slice(context)).map_err(|reason| reason.cause())?;
        let frame = ready!(Pin::new(&mut self.current).poll_frame(context)).transpose()?;
        let mut chunk = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        // A slow reader must not pin a slice while memory is short, so it goes on from the file.
        let (store, is_pinning) = (&self.exchange.cache.store, !matches!(self.current, Body::Reading(..)));
        let is_on_disk = |disk: &Arc<Disk>| disk.may_have(self.slice(false).key());
        if is_pinning && store.budget.is_exceeded() && store.disk.as_ref().is_some_and(is_on_disk) {
            (chunk, self.current) =
                (Bytes::copy_from_slice(&chunk[..chunk.len().min(CHUNK as usize)]), Body::empty());
        }
        self.range.start += chunk.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    /// The one at the start of the range.
    fn slice(&self, unpaid: bool) -> Slice {
        let (exchange, head) = (self.exchange.clone(), self.head.clone());
        Slice { exchange, head, slicing: self.slicing, index: self.range.start / SLICE, unpaid }
    }

    /// Makes the slice at the start of the range the current one. True if that took a fetch.
    fn poll_slice(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, Reason>> {
        if !self.current.is_end_stream() {
            return Poll::Ready(Ok(false));
        }
        let unpaid = std::mem::take(&mut self.unpaid);
        let mut loading = self.loading.take().unwrap_or_else(|| Box::pin(self.slice(unpaid).load()));
        self.current = Body::empty();
        let Poll::Ready(loaded) = loading.as_mut().poll(context) else {
            self.loading = Some(loading);
            return Poll::Pending;
        };
        Poll::Ready(loaded.map(|(content, fetched)| {
            let start = self.range.start / SLICE * SLICE;
            self.current =
                Body::stored(&content, self.range.start - start..(self.range.end - start).min(content.len()));
            fetched
        }))
    }
}

#[derive(Clone)]
struct Slice {
    exchange: Arc<Exchange>,
    head: Arc<Object>,
    slicing: Slicing,
    index: u64,
    unpaid: bool,
}

impl Slice {
    fn key(&self) -> Key {
        KeyBuilder::default()
            .part(self.exchange.request.key.0)
            .part(self.slicing.id.to_le_bytes())
            .part(self.index.to_le_bytes())
            .finish()
    }

    fn in_memory(&self, first_look: bool) -> Option<Content> {
        let cache = &self.exchange.cache;
        let variants = cache.store.variants(&self.head.meta.site, &self.key(), first_look)?;
        variants
            .first()
            .filter(|slice| slice.meta.check(&cache.ledger).is_ok())
            .map(|slice| slice.content.clone())
    }

    async fn load(self) -> Loaded {
        loop {
            if let Some(content) = self.in_memory(true) {
                return Ok((content, false));
            }
            let scope = FetchScope { partial: true, ..self.exchange.scope(true, None, None) };
            match self.exchange.cache.flights.join_or_lead(self.key(), scope, |_| true) {
                Joined::Leader(permit) => {
                    return tokio::spawn(self.lead(permit)).await.unwrap_or(Err(Reason::OriginUnreachable));
                }
                Joined::Waiter(waiter) => match waiter.landed().await {
                    Landing::Shared { shared: Shared::Whole(slice), origin_status, .. } => {
                        return Ok((slice.content.clone(), *origin_status == StatusCode::PARTIAL_CONTENT));
                    }
                    Landing::Failed { reason, .. } => return Err(*reason),
                    _ => {}
                },
            }
        }
    }

    async fn lead(self, permit: Permit) -> Loaded {
        if let Some(content) = self.in_memory(false) {
            return Ok((content, false));
        }
        let (store, key) = (&self.exchange.cache.store, self.key());
        let from_disk = match store.disk.as_ref().filter(|disk| disk.may_have(key)) {
            Some(disk) => disk.read(key, |_| true).await.inspect(|slice| store.promote(key, slice, 1, false)),
            None => None,
        };
        let (slice, origin_status) = match from_disk {
            Some(slice) => (slice, StatusCode::OK),
            None => {
                let content = self.fetch().await.inspect_err(|&reason| {
                    // Any other failure may be this visitor's alone, so the others try for themselves.
                    if matches!(
                        reason,
                        Reason::OriginUnreachable | Reason::OriginTimeout | Reason::OriginError
                    ) {
                        permit.land(Landing::Failed { reason, origin_status: None });
                    }
                })?;
                (self.keep(content, permit.order), StatusCode::PARTIAL_CONTENT)
            }
        };
        permit.land(Landing::Shared { shared: Shared::Whole(slice.clone()), origin_status, by_peer: None });
        Ok((slice.content.clone(), origin_status == StatusCode::PARTIAL_CONTENT))
    }

    async fn fetch(&self) -> Result<Content, Reason> {
        let part = self.index * SLICE..((self.index + 1) * SLICE).min(self.slicing.length);
        let (cache, response) = (&self.exchange.cache, self.request(&part).await?);
        let (mut body, mut segments, mut open) = (response.into_body(), vec![], Vec::new());
        let mut missing = (part.end - part.start) as usize;
        while let Some(frame) = body.frame().await {
            let mut data = frame.map_err(|_| Reason::OriginUnreachable)?.into_data().unwrap_or_default();
            missing = missing.checked_sub(data.len()).ok_or(Reason::OriginUnreachable)?;
            while !data.is_empty() {
                open.reserve_exact(SEGMENT.min(open.len() + data.len() + missing) - open.len());
                open.extend_from_slice(&data.split_to(data.len().min(SEGMENT - open.len())));
                if open.len() == SEGMENT || data.len() + missing == 0 {
                    segments.push(cache.store.budget.hold(std::mem::take(&mut open)));
                }
            }
        }
        if missing == 0 { Ok(Content::from_segments(segments)) } else { Err(Reason::OriginUnreachable) }
    }

    /// Drops the head if no origin has the file that it describes any more.
    async fn request(&self, part: &Range<u64>) -> Result<Response<OriginBody>, Reason> {
        let (exchange @ Exchange { cache, request, .. }, route) = (&*self.exchange, self.exchange.route());
        if self.unpaid {
            if request.only_if_cached { Err(Reason::OnlyIfCached) } else { exchange.admit() }?;
        }
        let headers = || {
            let mut headers = exchange.headers_for_fetch(false, false, false);
            headers
                .insert(header::RANGE, fields::text_value(format!("bytes={}-{}", part.start, part.end - 1)));
            headers
        };
        // Servers that hold the same file often give it different validators.
        let (origins, last_good) =
            (route.upstream.origins.len(), usize::from(self.head.origin.load(Relaxed)));
        for origin in (0..origins).map(|step| (last_good + step) % origins) {
            let (response, requested) =
                exchange.send(Method::GET, &headers, exchange.priority, Some(origin)).await?;
            let (status, headers) = (response.status(), response.headers());
            if storability::is_server_failure(status) {
                return Err(Reason::OriginError);
            }
            let is_storable = exchange.assess(StatusCode::OK, headers, requested).is_ok();
            let is_personal = status.is_success() && request.audience != Audience::Anonymous && !is_storable;
            // These say something of the visitor, and nothing of the file.
            if is_personal || (status.is_client_error() && !matches!(status.as_u16(), 404 | 410 | 416)) {
                return Err(Reason::Partial);
            }
            if status.is_success() && self.is_same_file(headers) && is_storable {
                if status == StatusCode::PARTIAL_CONTENT
                    && range::content_range(headers) == Some((part.clone(), self.slicing.length))
                {
                    self.head.origin.store(origin as u8, Relaxed);
                    return Ok(response);
                }
                // The origin does not serve such ranges after all, so the file is passed through for a while.
                cache.hit_for_miss.set(request, cache.clock.now());
            }
        }
        cache.store.discard(request.key, &self.head.meta);
        Err(Reason::Partial)
    }

    fn is_same_file(&self, headers: &HeaderMap) -> bool {
        let (ours, theirs) = (self.head.meta.head.validators(), Validators::of(headers));
        let same_validator = match ours.strong_etag() {
            Some(etag) => theirs.etag == Some(etag),
            None => (theirs.etag, theirs.last_modified) == (ours.etag, ours.last_modified),
        };
        same_validator && !encoding::is_encoded(headers)
    }

    /// It has the head's URL, tags and lease, so whatever purges the head frees it too.
    fn keep(&self, content: Content, order: u64) -> Arc<Object> {
        let (store, whole) = (&self.exchange.cache.store, &self.head.meta);
        let head = Head::new(
            whole.head.host(),
            whole.head.target(),
            whole.head.tags(),
            &HeaderMap::new(),
            &store.budget,
        );
        let slice = Arc::new(Object::new(
            Meta { status: StatusCode::PARTIAL_CONTENT, head, variant: None, order, ..whole.clone() },
            content,
        ));
        if self.exchange.request.read_only.is_none() {
            store.insert(
                self.key(),
                &slice,
                &Insertion { replaces: &|_| true, is_barred: &|| false, max_variants: 1, wanted: false },
            );
        }
        slice
    }
}
