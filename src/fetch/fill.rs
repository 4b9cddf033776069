//! The task that reads a body from the origin while clients read it from the `Fill`, and stores it at its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use http::header;
use http_body_util::BodyExt;
use sha2::{Digest, Sha256};

use super::assess::SMALL_OBJECT;
use super::{FetchRequest, inspect};
use crate::body::Content;
use crate::flight::FillWriter;
use crate::observe::Reason;
use crate::origin::OriginBody;
use crate::policy::headers::conditional;
use crate::policy::headers::tags::{self, Tags};
use crate::store::{Head, Meta, Object};

/// How often a fill looks for its readers when nothing else wakes it.
const READER_CHECK: Duration = Duration::from_secs(1);

/// `digest` is there if the object is to get an `ETag` of ours.
pub async fn run(
    fetch: FetchRequest,
    mut body: OriginBody,
    mut writer: FillWriter,
    meta: Arc<Meta>,
    mut digest: Option<Sha256>,
) {
    let fetcher = &fetch.fetcher;
    let request = &fetch.context.request;
    let mut detached = false;
    let ended = loop {
        if !writer.has_readers()
            && fetch.permit.waiters() == 0
            && !goes_on_unread(&fetch, &writer, &mut detached)
        {
            break false;
        }
        writer.room().await;
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            _ = tokio::time::timeout(READER_CHECK, writer.reader_left()) => continue,
        };
        let data = match frame {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(error)) => {
                tracing::warn!("an origin of {} broke off a body: {error}", meta.site);
                break false;
            }
            None => break true,
        };
        if let Some(digest) = &mut digest {
            digest.update(&data);
        }
        writer.reserve(data.len()).await;
        writer.push(data);
        if writer.kept().is_none() {
            // Its readers now move at the slowest one's pace, so later requests should fetch for themselves.
            fetcher.hit_for_miss.set(request, fetcher.clock.now());
        }
        if writer.is_too_large() {
            fetcher.too_large.set(request, fetcher.clock.now());
        }
    };
    fetcher.detached_fills.fetch_sub(detached.into(), SeqCst);
    if ended {
        let object = match writer.seal() {
            Some(content) => completed(&fetch, &meta, content, digest).await.map(Arc::new),
            None => None,
        };
        if let Some(object) = &object {
            _ = fetch.store(object);
        }
        // The flight ends before readers get the last byte, so their next requests find the stored object.
        drop(fetch);
        writer.finish(object);
    }
}

/// Adds what is known only once the whole body has been read. `None` if that shows that it may not be stored.
async fn completed(
    fetch: &FetchRequest,
    meta: &Meta,
    content: Content,
    digest: Option<Sha256>,
) -> Option<Object> {
    let FetchRequest { fetcher, context, .. } = fetch;
    let old = &meta.head;
    if digest.is_none() && !tags::has_every(old.tags()) {
        return Some(Object::new(meta.clone(), content));
    }
    let mut shown = old.to_map();
    let mut all_tags = Tags(old.tags().into());
    if tags::has_every(old.tags()) {
        let found = inspect::tags(fetcher, context, &shown, old.tags(), content.pieces()).await;
        if found.as_ref().is_err_and(|reason| *reason != Reason::MemoryFull) {
            fetcher.unreadable.set(&context.request, fetcher.clock.now());
        }
        all_tags = found.ok()?;
    }
    shown.extend(digest.map(|digest| (header::ETAG, conditional::own_etag(&digest.finalize()))));
    let head = Head::new(old.host(), old.target(), &all_tags.0, &shown, &fetcher.store.budget);
    Some(Object::new(Meta { head, ..meta.clone() }, content))
}

/// With no reader left, a fill goes on if it was started for the cache's sake or is nearly done.
fn goes_on_unread(fetch: &FetchRequest, writer: &FillWriter, detached: &mut bool) -> bool {
    let (Some(written), Ok(())) = (writer.kept(), fetch.may_store) else { return false };
    if !std::mem::replace(detached, true) {
        let already = fetch.fetcher.detached_fills.fetch_add(1, SeqCst);
        if already >= fetch.context.snapshot.config.limits.detached_fills {
            return false;
        }
    }
    writer.fill().length.map_or(written, |length| length - written) <= SMALL_OBJECT || fetch.is_wanted()
}
