//! Large files, with a disk. The stored object is only a head; its body is fetched and kept in aligned
//! slices, as they are read. A slice's key holds the head's random id, and it is taken only if it has the
//! head's validator and length, so two versions of a file are never mixed.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body_util::BodyExt;

use super::exchange::Exchange;
use super::lookup::Need;
use super::respond::Plan;
use super::{Answer, Body};
use crate::flight::{Boarding, Landing, Manifest, Permit, Shared};
use crate::observe::{Forward, Outcome, Reason, Verdict};
use crate::origin::OriginBody;
use crate::policy::conditional::Validators;
use crate::policy::{Key, KeyBuilder, encoding, fields, range, storability};
use crate::store::{Content, Head, Insertion, Meta, Object, SEGMENT, Slicing};

const SLICE: u64 = 1 << 20;

/// A range of a sliced object, read one slice at a time.
pub struct Slices {
    exchange: Arc<Exchange>,
    head: Arc<Object>,
    slicing: Slicing,
    pub range: Range<u64>,
    current: Option<(u64, Content)>,
    loading: Option<BoxFuture<'static, Loaded>>,
}

/// A slice, and whether it came from the origin. `Reason::Partial` means that the file has changed.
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
                current: None,
                loading: None,
            };
            let plan = Plan::new(&head.meta, Body::Sliced(Box::new(slices)), &self.visit, self.route());
            let mut answer = plan.render(HeaderMap::new(), outcome, self.cache.clock.now());
            let Body::Sliced(slices) = answer.response.body_mut() else { return answer };
            if self.visit.method == Method::HEAD {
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
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Reason>> {
        if self.range.is_empty() {
            return Poll::Ready(Ok(None));
        }
        ready!(self.poll_slice(context))?;
        let chunk = self.current.as_ref().map(|(index, content)| {
            let start = index * SLICE;
            content.chunk(&(self.range.start - start..(self.range.end - start).min(content.len())))
        });
        self.range.start += chunk.as_ref().map_or(0, Bytes::len) as u64;
        Poll::Ready(Ok(chunk))
    }

    /// Makes the slice at the start of the range the current one. True if that took a fetch.
    fn poll_slice(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, Reason>> {
        let index = self.range.start / SLICE;
        if self.current.take_if(|(current, _)| *current != index).is_none() && self.current.is_some() {
            return Poll::Ready(Ok(false));
        }
        let loading = self.loading.get_or_insert_with(|| {
            Box::pin(
                Slice {
                    exchange: self.exchange.clone(),
                    head: self.head.clone(),
                    slicing: self.slicing,
                    index,
                }
                .load(),
            )
        });
        let loaded = ready!(loading.as_mut().poll(context));
        self.loading = None;
        Poll::Ready(loaded.map(|(content, fetched)| {
            self.current = Some((index, content));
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
}

impl Slice {
    fn key(&self) -> Key {
        KeyBuilder::default()
            .part(self.exchange.visit.key.0)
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
            let manifest = Manifest { partial: true, ..self.exchange.manifest(true, None, None) };
            match self.exchange.cache.flights.board(self.key(), manifest, |_| true) {
                Boarding::Lead(permit) => {
                    return tokio::spawn(self.lead(permit)).await.unwrap_or(Err(Reason::OriginUnreachable));
                }
                Boarding::Wait(seat) => match seat.landed().await {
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
                let content = self
                    .fetch()
                    .await
                    .inspect_err(|&reason| permit.land(Landing::Failed { reason, origin_status: None }))?;
                (self.keep(content, permit.order), StatusCode::PARTIAL_CONTENT)
            }
        };
        permit.land(Landing::Shared { shared: Shared::Whole(slice.clone()), origin_status, by_peer: None });
        Ok((slice.content.clone(), origin_status == StatusCode::PARTIAL_CONTENT))
    }

    async fn fetch(&self) -> Result<Content, Reason> {
        let (exchange, cache) = (&self.exchange, &self.exchange.cache);
        let part = self.index * SLICE..((self.index + 1) * SLICE).min(self.slicing.length);
        let headers = || {
            let mut headers = exchange.headers_for_fetch(false, false, false);
            headers
                .insert(header::RANGE, fields::text_value(format!("bytes={}-{}", part.start, part.end - 1)));
            headers
        };
        let (response, _) = exchange.send(Method::GET, &headers, exchange.priority).await?;
        self.verify(&response, &part)?;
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

    /// Drops the head if the origin no longer has the file that it describes.
    fn verify(&self, response: &Response<OriginBody>, part: &Range<u64>) -> Result<(), Reason> {
        let (Exchange { cache, visit, .. }, meta, status) =
            (&*self.exchange, &self.head.meta, response.status());
        if storability::is_server_failure(status) || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Reason::OriginError);
        }
        let (ours, theirs) = (meta.head.validators(), Validators::of(response.headers()));
        let same_validator = match ours.strong_etag() {
            Some(etag) => theirs.etag == Some(etag),
            None => (theirs.etag, theirs.last_modified) == (ours.etag, ours.last_modified),
        };
        let same_file = same_validator && !encoding::is_encoded(response.headers());
        let is_the_part = status == StatusCode::PARTIAL_CONTENT
            && range::content_range(response.headers()) == Some((part.clone(), self.slicing.length));
        if same_file && is_the_part {
            return Ok(());
        }
        if same_file && status.is_success() {
            // The origin does not serve such ranges after all, so the file is passed through for a while.
            cache.markers.set(visit, cache.clock.now());
        }
        cache.store.discard(visit.key, meta);
        Err(Reason::Partial)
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
        if self.exchange.visit.read_only.is_none() {
            store.insert(
                self.key(),
                &slice,
                &Insertion { replaces: &|_| true, is_barred: &|| false, max_variants: 1, wanted: false },
            );
        }
        slice
    }
}
