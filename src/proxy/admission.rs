//! Room in the memory account for a request that has to wait.

use std::sync::Arc;

use crate::memory::{Budget, Charge, Part};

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
