//! Passing a delivery on to an origin with a cache of its own. Whatever becomes of that, the purge
//! is repeated afterwards, since pages fetched meanwhile came from the origin's old copy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::delivery::Delivery;
use crate::config::Notify;
use crate::invalidate::{BeforeRepeat, Invalidator};
use crate::origin;
use crate::policy::headers::fields;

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
    let outcome = match reserve(&delivery) {
        Some(_waiting) => send(&target, delivery).await,
        None => report(&target, Err(io::Error::other("too many deliveries wait for it"))),
    };
    invalidator.repeat_held(held, repeat_note(&target, &outcome)).await;
    outcome
}

/// Notifies again before each timed repeat, since the origin's own cache may have refilled from a lagging API.
/// `None` if too many deliveries are being kept.
pub fn before_repeats(target: Notify, delivery: Delivery) -> Option<BeforeRepeat> {
    let kept = Arc::new((reserve(&delivery)?, target, delivery));
    Some(Arc::new(move || {
        let kept = kept.clone();
        Box::pin(async move { repeat_note(&kept.1, &send(&kept.1, kept.2.clone()).await) })
    }))
}

fn reserve(delivery: &Delivery) -> Option<SemaphorePermit<'static>> {
    WAITING.try_acquire_many(delivery.body.len().max(LEAST_WEIGHT) as u32).ok()
}

fn repeat_note(target: &Notify, outcome: &str) -> String {
    format!("repeated after notifying {}, which {outcome}", target.server)
}

async fn send(target: &Notify, delivery: Delivery) -> String {
    let answered = tokio::time::timeout(TIMEOUT, pass_on(target, delivery)).await;
    report(target, answered.unwrap_or_else(|late| Err(late.into())))
}

fn report(target: &Notify, answered: io::Result<StatusCode>) -> String {
    let outcome = answered
        .as_ref()
        .map_or_else(|error| format!("failed: {error}"), |status| format!("answered {status}"));
    if !answered.is_ok_and(|status| status.is_success()) {
        tracing::warn!("notifying {} {outcome}", target.server);
    }
    outcome
}

async fn pass_on(target: &Notify, Delivery { request, body }: Delivery) -> io::Result<StatusCode> {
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
