//! Reading a whole body for its tags, off the serving threads.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::Semaphore;

use super::RequestContext;
use crate::body::SEGMENT;
use crate::inspect::decode::{MAX_INSPECTED, decoded};
use crate::inspect::found::Document;
use crate::observe::Reason;
use crate::policy::headers::tags::Tags;

const TURNS: u32 = 4;

/// Runs `work` on the decoded body. Parsing takes several times its size, so only a few bodies are read at once, and a
/// large one alone.
pub async fn with_decoded<T: Send + 'static>(
    headers: HeaderMap,
    pieces: Vec<Bytes>,
    work: impl Fn(&HeaderMap, &[u8]) -> T + Send + Sync + 'static,
) -> Option<T> {
    static TURN: Semaphore = Semaphore::const_new(TURNS as usize);
    let job = Arc::new((headers, pieces, work));
    for (turns, limit) in [(1, 4 * SEGMENT), (TURNS, MAX_INSPECTED)] {
        let turn = TURN.acquire_many(turns).await;
        let job = job.clone();
        let read = move || {
            let (headers, pieces, work) = &*job;
            let _turn = turn;
            decoded(headers, pieces, limit).map(|body| work(headers, &body)).ok()
        };
        if let Some(result) = tokio::task::spawn_blocking(read).await.ok()? {
            return Some(result);
        }
    }
    None
}

/// The tags of a response's head, which are in `earlier`, with those of its body.
pub async fn tags(
    context: &RequestContext,
    headers: &HeaderMap,
    earlier: &[u8],
    pieces: &[Bytes],
) -> Result<Tags, Reason> {
    let request = context.request.clone();
    let snapshot = context.snapshot.clone();
    let earlier = earlier.to_vec();
    let find = move |headers: &HeaderMap, body: &[u8]| {
        Document { request: &request, sites: &snapshot.config.sites, headers, body }.tags(&earlier)
    };
    with_decoded(headers.clone(), pieces.into(), find).await.unwrap_or(Err(Reason::UnreadableBody))
}
