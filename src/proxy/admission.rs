//! Room in the memory account for a request that has to wait, and for a response that its client may leave unread.

use std::sync::Arc;

use crate::body::Body;
use crate::fetch::ClientInfo;
use crate::memory::{Budget, Charge, Part};
use crate::net::KERNEL_UNSENT;
use crate::policy::Request;
use crate::policy::headers::fields;

/// What such a request holds beside its head: its futures, its header map, and a connection to the origin.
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
    // Each line also takes a place in the header map.
    let head = fields::size(&request.headers)
        + 64 * request.headers.len() as u64
        + request.target.as_str().len() as u64;
    reserve_for_request(budget, head, client.is_one_of_many)
}

/// A long response might be left unsent. Refusing it now is better than cutting it off, or than refusing small ones.
#[inline]
pub fn has_room_to_send(body: &Body, budget: &Budget) -> bool {
    body.remaining() <= Some(KERNEL_UNSENT) || !budget.is_nearly_full()
}
