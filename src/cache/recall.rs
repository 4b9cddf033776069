//! Reading from disk on a miss in memory. Requests for one object share one read, and what is read
//! keeps its lease, so it is no more alive or fresh for having moved.

use std::sync::Arc;

use http::StatusCode;

use super::exchange::Exchange;
use super::lookup;
use crate::flight::{Joined, Landing, Shared};
use crate::policy::KeyBuilder;
use crate::store::{Meta, Object};

impl Exchange {
    /// The object on disk for this request, fresh or not. It is offered to memory too.
    pub async fn recall(self: &Arc<Self>) -> Option<Arc<Object>> {
        let (store, key) = (&self.cache.store, self.request.key);
        let disk = store.disk.as_ref()?;
        let this = self.clone();
        let suits = move |meta: &Meta| lookup::is_for(meta, &this.request, this.route());
        let reading = KeyBuilder::default().part("disk").part(key.0).finish();
        let permit = match self.cache.flights.join_or_lead(reading, self.scope(true, None, None), |_| true) {
            Joined::Leader(permit) => Some(permit),
            Joined::Waiter(waiter) => match waiter.landed().await {
                Landing::Shared { shared: Shared::Whole(object), .. }
                    if suits(&object.meta) && disk.still_has(key, &object.meta) =>
                {
                    return Some(object.clone());
                }
                _ => None,
            },
        };
        let object = disk.read(key, suits).await?;
        if self.request.read_only.is_none() {
            // A stale one must be in memory for its refresh to find it.
            let stale = !object.meta.freshness(self.request.audience).is_fresh(self.cache.clock.now());
            let wanted = stale || permit.as_ref().is_some_and(|permit| permit.waiters() > 0);
            store.promote(key, &object, self.snapshot.config.limits.variants, wanted);
        }
        permit.inspect(|permit| {
            permit.land(Landing::Shared {
                shared: Shared::Whole(object.clone()),
                origin_status: StatusCode::OK,
                by_peer: None,
            })
        });
        Some(object)
    }
}
