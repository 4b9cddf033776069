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
    orders: Vec<(Time, Arc<Order>)>,
    weight: usize,
}

impl Repeats {
    /// False if too many are waiting.
    pub fn add(&self, due: Time, order: Arc<Order>) -> bool {
        let mut pending = self.0.lock();
        let fits = pending.weight + weight(&order) <= MAX_WEIGHT;
        if fits {
            pending.weight += weight(&order);
            pending.orders.push((due, order));
        }
        fits
    }

    pub fn take_due(&self, now: Time) -> Vec<Arc<Order>> {
        let mut pending = self.0.lock();
        let due: Vec<_> =
            pending.orders.extract_if(.., |(due, _)| *due <= now).map(|(_, order)| order).collect();
        pending.weight -= due.iter().map(|order| weight(order)).sum::<usize>();
        due
    }
}

fn weight(order: &Order) -> usize {
    order.selection.selectors.len().max(LEAST_WEIGHT)
}
