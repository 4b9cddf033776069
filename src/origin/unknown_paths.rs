//! The share of a site's turns that paths may have which have never answered well.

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
    turns: Arc<Cap>,
    /// Clients are spread over these, and each lets only a share's worth compete for `turns`. So a visitor of a new
    /// page waits behind a few of a scanner's requests, and not behind all of them.
    lanes: [Arc<Cap>; LANES],
    hasher: RandomState,
}

impl UnknownPaths {
    pub fn new(turns: usize) -> Self {
        let (known, hasher) = Default::default();
        Self { known, turns: Cap::new(turns), lanes: std::array::from_fn(|_| Cap::new(turns)), hasher }
    }

    pub fn resize(&self, turns: usize) {
        self.lanes.iter().chain([&self.turns]).for_each(|cap| cap.resize(turns));
    }

    /// `queue` gives a place in the site's queue, if fewer than that many quarters of it are taken.
    pub async fn enter(&self, client: IpAddr, queue: impl Fn(usize) -> Option<Slot>) -> Option<Slot> {
        let lane = &self.lanes[self.hasher.hash_one(subscriber(client)) as usize % LANES];
        // One scanner can fill half of the queue, and many together three quarters. The rest is for known paths.
        let in_lane = take(lane, || queue(2)).await?;
        Some(take(&self.turns, || queue(3)).await?.with(in_lane))
    }
}

async fn take(cap: &Arc<Cap>, queue: impl Fn() -> Option<Slot>) -> Option<Slot> {
    if let Some(slot) = cap.try_take() {
        return Some(slot);
    }
    let _queued = queue()?;
    cap.take().await
}
