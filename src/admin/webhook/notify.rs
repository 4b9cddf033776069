//! Passing a delivery on to an origin with a cache of its own. Whatever becomes of that, the purge
//! is repeated afterwards, since pages fetched meanwhile came from the origin's old copy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;

use super::delivery::Delivery;
use crate::config::Notify;
use crate::invalidate::Invalidator;
use crate::origin;
use crate::policy::fields;

const TIMEOUT: Duration = Duration::from_secs(60);
/// Bytes of deliveries that may wait for an answer; each counts as at least `LEAST_WEIGHT`.
static WAITING: Semaphore = Semaphore::const_new(64 << 20);
const LEAST_WEIGHT: usize = 64 << 10;

/// Releases the repeat `held` when it is done, and returns what became of it, in words.
pub async fn then_purge(
    target: Notify,
    delivery: Delivery,
    invalidator: Arc<Invalidator>,
    held: u64,
) -> String {
    let answered = tokio::time::timeout(TIMEOUT, pass_on(&target, delivery))
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let outcome = answered
        .as_ref()
        .map_or_else(|error| format!("failed: {error}"), |status| format!("answered {status}"));
    if !answered.is_ok_and(|status| status.is_success()) {
        tracing::warn!("notifying {} {outcome}", target.server);
    }
    invalidator
        .repeat_held(held, format!("repeated after notifying {}, which {outcome}", target.server))
        .await;
    outcome
}

async fn pass_on(target: &Notify, Delivery { request, body }: Delivery) -> io::Result<StatusCode> {
    let weight = body.len().max(LEAST_WEIGHT) as u32;
    let _waiting =
        WAITING.try_acquire_many(weight).map_err(|_| io::Error::other("too many deliveries wait for it"))?;
    let mut outgoing =
        Request::builder().method(request.method).uri(&target.target).body(body).map_err(io::Error::other)?;
    let headers = outgoing.headers_mut();
    *headers = request.headers;
    fields::remove_hop_by_hop(headers);
    headers.remove(header::EXPECT);
    for (name, value) in &target.headers {
        headers.insert(name, value.clone());
    }
    let mut response = origin::call(&target.server, outgoing).await?;
    // Its work may not be done until its body ends.
    while let Some(Ok(_)) = response.frame().await {}
    Ok(response.status())
}
