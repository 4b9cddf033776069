//! Looking inside a whole body, off the serving threads.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use super::{Fetcher, RequestContext};
use crate::cpu::SMALL_WORK;
use crate::inspect::decode::{MAX_INSPECTED, Undecoded, decoded};
use crate::inspect::found::Document;
use crate::memory::Part;
use crate::observe::Reason;
use crate::policy::headers::tags::Tags;

impl Fetcher {
    /// Runs `work` on the decoded body of a response to `context`. `None` if that is too large or damaged.
    pub async fn with_decoded<T: Send + 'static>(
        &self,
        context: &RequestContext,
        headers: HeaderMap,
        pieces: Vec<Bytes>,
        work: impl Fn(&HeaderMap, &[u8]) -> T + Send + Sync + 'static,
    ) -> Option<T> {
        let length: usize = pieces.iter().map(Bytes::len).sum();
        let job = Arc::new((headers, pieces, work));
        let mut size = length;
        // A small body may turn out large once it is decoded, and must then wait with the large ones.
        for limit in [SMALL_WORK, MAX_INSPECTED].into_iter().filter(|limit| length <= *limit) {
            let job = job.clone();
            let budget = self.store.budget.clone();
            let read = move || {
                let (headers, pieces, work) = &*job;
                let body = decoded(headers, pieces, limit)?;
                // For the decoded body, and for what a parser copies of it. The pool's threads bound how many there are.
                let _working = budget.charge(Part::Downloads, 2 * body.len() as u64);
                Ok(work(headers, &body))
            };
            match self.cpu.run(&context.route().site, size, read).await? {
                Err(Undecoded::TooLarge) => size = limit + 1,
                result => return result.ok(),
            }
        }
        None
    }
}

/// The tags of a response's head, which are in `earlier`, with those of its body.
pub async fn tags(
    fetcher: &Fetcher,
    context: &RequestContext,
    headers: &HeaderMap,
    earlier: &[u8],
    pieces: &[Bytes],
) -> Result<Tags, Reason> {
    let request = context.request.clone();
    let snapshot = context.snapshot.clone();
    let earlier = earlier.to_vec();
    let budget = fetcher.store.budget.clone();
    let find = move |headers: &HeaderMap, body: &[u8]| {
        Document { request: &request, sites: &snapshot.config.sites, headers, body }.tags(&earlier, &budget)
    };
    let found = fetcher.with_decoded(context, headers.clone(), pieces.into(), find).await;
    found.unwrap_or(Err(Reason::UnreadableBody))
}
