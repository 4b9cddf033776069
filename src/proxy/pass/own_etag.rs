//! A write whose `If-Match` names an `ETag` that the edge made. The origin cannot judge that, so the edge does.

use std::sync::Arc;

use foldhash::HashSet;
use http::header;
use parking_lot::Mutex;

use crate::cache::{Cache, Source};
use crate::fetch::{self, RequestContext};
use crate::observe::Reason;
use crate::policy::Key;
use crate::policy::headers::conditional;

#[derive(Default)]
pub struct OwnEtags {
    /// The URLs for which such a write is being judged or sent.
    busy: Mutex<HashSet<Key>>,
}

/// Keep it until the origin has answered the write. Meanwhile no other write to its URL is approved, since that one
/// would be judged by what this one replaces.
pub struct Approval<'a> {
    etags: &'a OwnEtags,
    key: Key,
}

impl OwnEtags {
    /// Given if `If-Match` names the `ETag` that we would give the URL's response now.
    pub async fn approve(&self, cache: &Arc<Cache>, context: &Arc<RequestContext>) -> Option<Approval<'_>> {
        let request = &context.request;
        let may_ask_cache = request.bypass == Some(Reason::Method) && request.read_only.is_none();
        if !may_ask_cache || !conditional::names_own_etag(&request.headers, header::IF_MATCH) {
            return None;
        }
        let get = context.for_store();
        if get.request.bypass.is_some() {
            return None;
        }
        let copy = match cache.get(&get).await.ok()?.source {
            Source::Object(object) => object,
            Source::Filling(_, fill, _reader) => fill.finished().await?,
            Source::Passed(_) => return None,
        };
        let is_named =
            copy.meta.own_etag && copy.meta.head.validators().is_matched_by(&request.headers, false);
        if !is_named || !self.busy.lock().insert(request.key) {
            return None;
        }
        let approval = Approval { etags: self, key: request.key };
        // A copy may be fresh and yet out of date, and a write that trusted it would lose someone's change.
        fetch::origin_still_has(&cache.fetcher, &get, &copy).await.then_some(approval)
    }
}

impl Drop for Approval<'_> {
    fn drop(&mut self) {
        self.etags.busy.lock().remove(&self.key);
    }
}
