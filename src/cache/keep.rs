//! Keeping a response that may be stored. It is in the store before its last byte reaches any
//! client, and a body that breaks off is never stored.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use sha2::{Digest, Sha256};

use super::Body;
use super::assess::Sorted;
use super::exchange::Exchange;
use super::fetch::{Fetch, Fetched, SMALL_OBJECT};
use crate::clock::Time;
use crate::flight::{Fill, FillWriter, Landing, Shared};
use crate::net::{BoxError, Stalled};
use crate::observe::Reason;
use crate::origin::OriginBody;
use crate::policy::storability::{self, Storable};
use crate::policy::tags::Tags;
use crate::policy::vary::Variant;
use crate::policy::{conditional, encoding, fields};
use crate::purge::PurgeState;
use crate::store::{Content, Head, Insertion, Meta, Object, SEGMENT, Slicing};

/// How long the head waits for a small body to arrive whole, which lets even the first client have
/// its length and our `ETag`.
const GATHER_PATIENCE: Duration = Duration::from_millis(10);
/// How often a fill looks for its readers when nothing else wakes it.
const READER_CHECK: Duration = Duration::from_secs(1);

impl Fetch {
    pub async fn keep(
        self,
        response: Response<OriginBody>,
        storable: Storable,
        origin_status: StatusCode,
    ) -> Fetched {
        let (parts, mut body) = response.into_parts();
        let (store, length) = (&self.exchange.cache.store, body.size_hint().exact());
        let max_length = store.max_body(&self.exchange.route().site, parts.status);
        let pass = |this: Self, parts, first: Vec<u8>, body, reason| {
            this.pass(Response::from_parts(parts, Body::passing(first.into(), body)), reason)
        };
        let sorted = match self.exchange.sort(&parts.headers, &storable, b"") {
            Ok(_) if length.is_some_and(|length| length > max_length) => Err(Reason::TooLarge),
            sorted => sorted,
        };
        let Sorted { mut shown, withheld, tags } = match sorted {
            Ok(sorted) => sorted,
            Err(reason) => return pass(self, parts, vec![], body, reason),
        };
        let (first, whole) = match gather(&mut body).await {
            Ok((first, _)) if first.len() as u64 > max_length => {
                return pass(self, parts, first, body, Reason::TooLarge);
            }
            Ok((first, false))
                if length.is_none() && self.exchange.cache.has_outgrown(&self.exchange.request) =>
            {
                return pass(self, parts, first, body, Reason::TooLarge);
            }
            Ok(gathered) => gathered,
            Err(error) => return self.fail(reason_for(&error), Some(origin_status)),
        };
        let mut digest =
            (!storability::has_validator(&shown) && parts.status == StatusCode::OK).then(Sha256::new);
        let variant = Variant::of(&self.exchange.request, &shown, self.offered_gzip);
        if whole {
            shown.extend(digest.map(|digest| {
                (header::ETAG, conditional::own_etag(&digest.chain_update(&first).finalize()))
            }));
            let meta = self.describe(
                parts.status,
                &shown,
                &tags,
                &storable,
                variant,
                !storability::has_validator(&parts.headers),
            );
            let object = Arc::new(Object::new(meta, Content::Whole(store.budget.hold(first))));
            let (stored, shared) = (self.store(&object), Shared::Whole(object));
            self.share(&shared, origin_status);
            return Fetched::Shared {
                shared,
                reader: None,
                withheld,
                origin_status,
                revalidated: false,
                stored,
            };
        }
        let Some((mut writer, reader)) = Fill::start(length, max_length, &store.budget) else {
            return pass(self, parts, first, body, Reason::MemoryFull);
        };
        let meta = Arc::new(self.describe(
            parts.status,
            &shown,
            &tags,
            &storable,
            variant,
            !storability::has_validator(&shown),
        ));
        let stored = meta.check(&store.ledger).is_ok() && !self.permit.is_barred();
        let shared = Shared::Filling(meta.clone(), writer.fill().clone());
        digest.iter_mut().for_each(|digest| digest.update(&first));
        writer.push(first.into());
        self.share(&shared, origin_status);
        tokio::spawn(self.fill(body, writer, meta, digest));
        Fetched::Shared { shared, reader: Some(reader), withheld, origin_status, revalidated: false, stored }
    }

    /// Keeps the head of a large file. Its body is left unread, to be fetched in slices.
    pub fn keep_sliced(self, response: Response<OriginBody>, length: u64, storable: &Storable) -> Fetched {
        let origin_status = response.status();
        let Sorted { mut shown, withheld, tags } = match self.exchange.sort(response.headers(), storable, b"")
        {
            Ok(sorted) => sorted,
            Err(reason) => return self.pass(response.map(|body| Body::passing(Bytes::new(), body)), reason),
        };
        drop(response);
        fields::remove_where(&mut shown, |name| {
            matches!(name.as_str(), "content-range" | "content-md5" | "content-digest")
        });
        let variant = Variant::of(&self.exchange.request, &shown, self.offered_gzip);
        let meta = self.describe(StatusCode::OK, &shown, &tags, storable, variant, false);
        let content = Content::Sliced(Slicing { length, id: fastrand::u64(..) });
        let object = Arc::new(Object::new(Meta { compressible: false, ..meta }, content));
        let (stored, shared) = (self.store(&object), Shared::Whole(object));
        self.share(&shared, origin_status);
        Fetched::Shared { shared, reader: None, withheld, origin_status, revalidated: false, stored }
    }

    /// Keeps the old body under the head that the origin has refreshed.
    pub fn keep_refreshed(
        self,
        old: &Object,
        mut merged: HeaderMap,
        origin_status: StatusCode,
        requested: Time,
    ) -> Fetched {
        let assessed = self.exchange.assess(old.meta.status, &merged, requested);
        let unconfirmed = old.meta.own_etag && !merged.contains_key(header::ETAG);
        if unconfirmed {
            merged.extend(
                old.meta
                    .head
                    .get(&header::ETAG)
                    .map(|etag| (header::ETAG, fields::text_value(etag.to_vec()))),
            );
        }
        let (sorted, storable) = match assessed.and_then(|storable| {
            Ok((self.exchange.sort(&merged, &storable, old.meta.head.tags())?, storable))
        }) {
            Ok(kept) => kept,
            Err(reason) => {
                let mut response = Response::new(Body::stored(&old.content, 0..old.content.len()));
                (*response.status_mut(), *response.headers_mut()) = (old.meta.status, merged);
                return match self.pass(response, reason) {
                    Fetched::Passed { response, reason, .. } => {
                        Fetched::Passed { response, reason, origin_status, revalidated: true }
                    }
                    other => other,
                };
            }
        };
        let mut meta = self.describe(
            old.meta.status,
            &sorted.shown,
            &sorted.tags,
            &storable,
            old.meta.variant.clone(),
            unconfirmed,
        );
        meta.unconfirmed = unconfirmed;
        meta.compressible &= old.content.slicing().is_none();
        // A soft purge of the old tags since the lease still holds, even if the tags have changed.
        let since_lease = PurgeState::new(self.lease);
        self.exchange.cache.ledger.check(&since_lease, || old.meta.subject()).ok();
        meta.purge_state = PurgeState::resume(self.lease, self.lease, since_lease.soft_purged());
        let object = Arc::new(Object::new(meta, old.content.clone()));
        if let Some(encodings) = old.encodings.get() {
            object.encodings.get_or_init(|| Box::new(encodings.clone()));
        }
        let (stored, shared) = (self.store(&object), Shared::Whole(object));
        self.share(&shared, StatusCode::NOT_MODIFIED);
        Fetched::Shared {
            shared,
            reader: None,
            withheld: sorted.withheld,
            origin_status,
            revalidated: true,
            stored,
        }
    }

    fn describe(
        &self,
        status: StatusCode,
        shown: &HeaderMap,
        tags: &Tags,
        storable: &Storable,
        variant: Option<Box<Variant>>,
        own_etag: bool,
    ) -> Meta {
        let (request, budget) = (&self.exchange.request, &self.exchange.cache.store.budget);
        let loan = self.borrowed.as_ref().map(|(_, loan)| loan);
        let lent_tags = loan.map(|loan| fields::from_text(&loan.tags));
        Meta {
            status,
            head: Head::new(
                request.host.name(),
                request.target.as_str(),
                lent_tags.as_ref().unwrap_or(&tags.0),
                shown,
                budget,
            ),
            site: self.exchange.route().site.clone(),
            terms: storable.terms,
            variant: loan.map_or(variant, |loan| loan.variant.clone()),
            purge_state: PurgeState::resume(self.lease, self.lease, loan.and_then(|loan| loan.soft_purged)),
            order: self.permit.order,
            compressible: !storable.terms.no_transform && encoding::is_compressible(shown),
            own_etag: own_etag || loan.is_some_and(|loan| loan.own_etag),
            unconfirmed: loan.is_some_and(|loan| loan.unconfirmed),
        }
    }

    fn share(&self, shared: &Shared, origin_status: StatusCode) {
        let (cache, request, terms) = (&self.exchange.cache, &self.exchange.request, &shared.meta().terms);
        // A copy that must be revalidated for each client is no reason for them to wait on each other.
        if terms.freshness(request.audience, None).is_fresh(terms.requested()) || terms.while_revalidating > 0
        {
            cache.hit_for_miss.clear(request);
        } else {
            cache.hit_for_miss.set(request, terms.received);
        }
        let by_peer = self.borrowed.as_ref().map(|(outcome, _)| *outcome);
        self.permit.land(Landing::Shared { shared: shared.clone(), origin_status, by_peer });
    }

    fn store(&self, object: &Arc<Object>) -> bool {
        let (exchange, request) = (&self.exchange, &self.exchange.request);
        if !self.keeps {
            return false;
        }
        let insertion = Insertion {
            replaces: &|meta| {
                meta.variant == object.meta.variant
                    || Variant::matches(meta.variant.as_deref(), request, exchange.route())
            },
            is_barred: &|| self.permit.is_barred(),
            max_variants: exchange.snapshot.config.limits.variants,
            wanted: self.wanted || self.permit.waiters() > 0,
        };
        let stored = exchange.cache.store.insert(request.key, object, &insertion);
        // The copy that it refreshes may be on disk alone, under another `Vary`.
        let replaced = self.stale.as_ref().filter(|old| {
            stored && old.meta.variant != object.meta.variant && !object.meta.status.is_server_error()
        });
        replaced.inspect(|old| exchange.cache.store.discard(request.key, &old.meta));
        stored
    }

    async fn fill(
        self,
        mut body: OriginBody,
        mut writer: FillWriter,
        meta: Arc<Meta>,
        mut digest: Option<Sha256>,
    ) {
        let mut detached = false;
        let ended = loop {
            if !writer.has_readers()
                && self.permit.waiters() == 0
                && !self.goes_on_unread(&writer, &mut detached)
            {
                break false;
            }
            writer.room().await;
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                _ = tokio::time::timeout(READER_CHECK, writer.reader_left()) => continue,
            };
            match frame.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default())) {
                Some(Ok(data)) => {
                    digest.iter_mut().for_each(|digest| digest.update(&data));
                    writer.push(data);
                    let Exchange { cache, request, .. } = &*self.exchange;
                    if writer.kept().is_none() {
                        // Its readers now move at the slowest one's pace, so later ones should fetch for themselves.
                        cache.hit_for_miss.set(request, cache.clock.now());
                    }
                    if writer.is_too_large() {
                        cache.outgrown.set(request, cache.clock.now());
                    }
                }
                Some(Err(error)) => {
                    tracing::warn!("an origin of {} broke off a body: {error}", meta.site);
                    break false;
                }
                None => break true,
            }
        };
        let cache = &self.exchange.cache;
        cache.detached_fills.fetch_sub(detached.into(), SeqCst);
        if ended {
            let object = writer.seal().map(|content| {
                let mut meta = Meta::clone(&meta);
                if let Some(digest) = digest {
                    let mut shown = meta.head.to_map();
                    shown.insert(header::ETAG, conditional::own_etag(&digest.finalize()));
                    meta.head = Head::new(
                        meta.head.host(),
                        meta.head.target(),
                        meta.head.tags(),
                        &shown,
                        &cache.store.budget,
                    );
                }
                Arc::new(Object::new(meta, content))
            });
            object.iter().for_each(|object| _ = self.store(object));
            drop(self);
            writer.finish(object);
        }
    }

    /// With no reader left, a fill goes on if it was started for the cache's sake or is nearly done.
    fn goes_on_unread(&self, writer: &FillWriter, detached: &mut bool) -> bool {
        let Some(written) = writer.kept().filter(|_| self.keeps) else { return false };
        let small = writer.fill().length.map_or(written, |length| length - written) <= SMALL_OBJECT;
        if !std::mem::replace(detached, true) {
            let already = self.exchange.cache.detached_fills.fetch_add(1, SeqCst);
            if already >= self.exchange.snapshot.config.limits.detached_fills {
                return false;
            }
        }
        small || self.wanted
    }
}

/// Reads what arrives promptly of a small body. True if that is all of it.
async fn gather(body: &mut OriginBody) -> Result<(Vec<u8>, bool), BoxError> {
    let length = body.size_hint().exact().map(|length| length as usize);
    if length.is_some_and(|length| length > SEGMENT) {
        return Ok((vec![], false));
    }
    let mut gathered = Vec::with_capacity(length.unwrap_or(0));
    let read = async {
        while gathered.len() <= SEGMENT && !body.is_end_stream() {
            let Some(frame) = body.frame().await else { return Ok(true) };
            gathered.extend_from_slice(&frame?.into_data().unwrap_or_else(|_| Bytes::new()));
        }
        Ok::<_, BoxError>(body.is_end_stream())
    };
    let whole = tokio::time::timeout(GATHER_PATIENCE, read).await.unwrap_or(Ok(false))?;
    Ok((gathered, whole))
}

fn reason_for(error: &BoxError) -> Reason {
    if error.is::<Stalled>() { Reason::OriginTimeout } else { Reason::OriginUnreachable }
}
