//! Purges that are to be applied again later, for a CMS whose API lags its webhook.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Order;
use crate::clock::Time;

/// How many selectors may wait, each repeat counting for at least `LEAST_WEIGHT`.
const MAX_WEIGHT: usize = 500_000;
const LEAST_WEIGHT: usize = 10;

#[derive(Default)]
pub struct Repeats(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    /// Each with its id in the journal.
    orders: Vec<(u64, Time, Arc<Order>)>,
    weight: usize,
}

impl Repeats {
    /// False if too many are waiting.
    pub fn add(&self, id: u64, due: Time, order: Arc<Order>, beyond_limit: bool) -> bool {
        let mut pending = self.0.lock();
        let fits = beyond_limit || pending.weight + weight(&order) <= MAX_WEIGHT;
        if fits {
            pending.weight += weight(&order);
            pending.orders.push((id, due, order));
        }
        fits
    }

    pub fn has(&self, id: u64) -> bool {
        self.0.lock().orders.iter().any(|(known, ..)| *known == id)
    }

    pub fn take(&self, wanted: impl Fn(u64, Time) -> bool) -> Vec<(u64, Time, Arc<Order>)> {
        let mut pending = self.0.lock();
        let taken: Vec<_> = pending.orders.extract_if(.., |(id, due, _)| wanted(*id, *due)).collect();
        pending.weight -= taken.iter().map(|(.., order)| weight(order)).sum::<usize>();
        taken
    }
}

fn weight(order: &Order) -> usize {
    order.selection.selectors.len().max(LEAST_WEIGHT)
}
