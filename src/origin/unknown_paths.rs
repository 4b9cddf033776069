//! The share of a site's slots that paths may have which have never answered well.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::quality::RandomState;

use super::known_paths::KnownPaths;
use crate::net::{Cap, Slot};
use crate::policy::subscriber;

const LANES: usize = 64;

pub struct UnknownPaths {
    pub known: KnownPaths,
    slots: Arc<Cap>,
    /// Clients are spread over these, and each lets only a share's worth compete for `slots`. So a visitor of a new
    /// page waits behind a few of a scanner's requests, and not behind all of them.
    lanes: [Arc<Cap>; LANES],
    hasher: RandomState,
}

impl UnknownPaths {
    pub fn new(slots: usize) -> Self {
        let (known, hasher) = Default::default();
        Self { known, slots: Cap::new(slots), lanes: std::array::from_fn(|_| Cap::new(slots)), hasher }
    }

    pub fn resize(&self, slots: usize) {
        self.lanes.iter().chain([&self.slots]).for_each(|cap| cap.resize(slots));
    }

    /// `queue` gives a place in the site's queue, if fewer than that many quarters of it are taken.
    pub async fn enter(&self, client: IpAddr, queue: impl Fn(usize) -> Option<Slot>) -> Option<Slot> {
        let lane = &self.lanes[self.hasher.hash_one(subscriber(client)) as usize % LANES];
        // One scanner can fill half of the queue, and many together three quarters. The rest is for known paths.
        let in_lane = take(lane, || queue(2)).await?;
        Some(take(&self.slots, || queue(3)).await?.with(in_lane))
    }
}

async fn take(cap: &Arc<Cap>, queue: impl Fn() -> Option<Slot>) -> Option<Slot> {
    if let Some(slot) = cap.try_take() {
        return Some(slot);
    }
    let _queued = queue()?;
    cap.take().await
}
