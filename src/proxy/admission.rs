//! Room in the memory account for a request that has to wait, and for a response that its client may leave unread.

use std::sync::Arc;

use http::Method;

use crate::body::Body;
use crate::fetch::ClientInfo;
use crate::memory::{Budget, Charge, Part};
use crate::net::KERNEL_UNSENT;
use crate::policy::Request;
use crate::policy::headers::fields;

/// What such a request holds beside its head: its futures and its header map.
const OVERHEAD: u64 = 6 << 10;
/// Larger heads have a part of the account to themselves, so that they cannot keep ordinary ones out.
const LARGE_HEAD: u64 = 16 << 10;

pub fn reserve_for_request(budget: &Arc<Budget>, head: u64, is_one_of_many: bool) -> Option<Charge> {
    if is_one_of_many && !budget.has_plenty() {
        return None;
    }
    // Its head is copied for the origin.
    budget.reserve(if head > LARGE_HEAD { Part::Heads } else { Part::Connections }, OVERHEAD + 2 * head)
}

pub fn reserve_for(request: &Request, client: &ClientInfo, budget: &Arc<Budget>) -> Option<Charge> {
    reserve_for_request(budget, head_size(request), client.is_one_of_many)
}

/// Whether a request that has found no room waits while that is being made. An ordinary one does, since its connection
/// is counted for about as much as it holds.
pub fn may_wait_for_room(request: &Request, client: &ClientInfo) -> bool {
    !client.is_one_of_many && head_size(request) <= LARGE_HEAD
}

pub async fn wait_for_room(request: &Request, client: &ClientInfo, budget: &Arc<Budget>) -> Option<Charge> {
    budget.with_room(Part::Connections, || reserve_for(request, client, budget)).await
}

fn head_size(request: &Request) -> u64 {
    // Each line also takes a place in the header map.
    fields::size(&request.headers) + 64 * request.headers.len() as u64 + request.target.as_str().len() as u64
}

/// A long response might be left unsent. Holding it back is better than cutting it off, or than refusing small ones.
/// The answer to an unsafe request is never refused, since the origin has acted on it.
#[inline]
pub fn lacks_room_to_send(method: &Method, body: &Body, budget: &Budget) -> bool {
    body.remaining() > Some(KERNEL_UNSENT)
        && budget.is_nearly_full()
        && method.is_safe()
        && method != Method::HEAD
}

/// Whether a response can wait without keeping room from others. One that passes through holds the origin's buffers.
pub fn holds_little(body: &Body) -> bool {
    matches!(body, Body::File(_)) || !body.counted().holds_downloads()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;
    use crate::memory::CountedConnection;

    fn full_budget() -> (Arc<Budget>, Charge) {
        let budget = Budget::new(16 << 20, 26 << 20);
        let charge = budget.charge(Part::Connections, budget.limit(Part::Connections));
        (budget, charge)
    }

    #[test]
    fn only_a_long_answer_to_a_safe_request_lacks_room() {
        let (budget, _charge) = full_budget();
        let lacks_room = |method, length| lacks_room_to_send(&method, &Body::bytes(vec![0; length]), &budget);
        assert!(lacks_room(Method::GET, 49 << 10));
        assert!(!lacks_room(Method::GET, 48 << 10));
        assert!(!lacks_room(Method::HEAD, 49 << 10));
        assert!(!lacks_room(Method::POST, 49 << 10));
    }

    #[tokio::test]
    async fn a_response_waits_for_room_unless_none_can_be_made() {
        let (budget, charge) = full_budget();
        budget.set_exhausted(Part::Connections, true);
        assert!(!budget.wait_for_room_to_send(CountedConnection::default()).await);

        budget.set_exhausted(Part::Connections, false);
        let mut waiting = pin!(budget.wait_for_room_to_send(CountedConnection::default()));
        assert_eq!(waiting.as_mut().now_or_never(), None);
        drop(charge);
        assert!(waiting.await);
    }

    #[tokio::test]
    async fn responses_that_wait_for_room_cannot_hold_all_of_it() {
        for (bytes, responses_on_each) in [(16 << 10, 1), (128 << 10, 1), (128 << 10, 8)] {
            let budget = Budget::new(16 << 20, 26 << 20);
            let count = (budget.limit(Part::Connections) / bytes) as usize;
            let mut connections: Vec<_> =
                (0..count).map(|_| budget.charge(Part::Connections, bytes)).collect();
            let mut waiting: Vec<_> = (0..count * responses_on_each)
                .map(|number| CountedConnection { id: number / responses_on_each, bytes })
                .map(|connection| Box::pin(budget.wait_for_room_to_send(connection)))
                .collect();
            waiting.retain_mut(|response| tokio::task::unconstrained(response).now_or_never().is_none());
            assert_eq!(waiting.len(), count / 4 * 3 * responses_on_each);

            // The connections of the refused are closed.
            connections.truncate(count / 4 * 3);
            for response in waiting {
                assert!(response.await);
            }
            let newcomer = CountedConnection { id: count, bytes: count as u64 / 2 * bytes };
            assert!(budget.wait_for_room_to_send(newcomer).await, "those that have left count no more");
        }
    }
}
