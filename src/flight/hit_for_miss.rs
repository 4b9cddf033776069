//! Short-lived notes that a URL's last answer could not be shared, so that later requests need
//! not wait for each other. The table is fixed in size; losing a note only costs one wait.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Time;
use crate::policy::{Audience, Request};

const SLOTS: usize = 1 << 15;
const LIFETIME_SECONDS: u32 = 30;

/// Each slot holds a fingerprint and the second at which it was set.
pub struct HitForMiss(Box<[AtomicU64]>);

impl Default for HitForMiss {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| 0.into()).collect())
    }
}

impl HitForMiss {
    /// Marks it for the request's own audience: a logged-in visitor's page says nothing of the public one.
    pub fn set(&self, request: &Request, now: Time) {
        let (slot, fingerprint) = self.locate(request, request.audience);
        slot.store(fingerprint << 32 | u64::from(second(now)), Relaxed);
    }

    pub fn is_set(&self, request: &Request, now: Time) -> bool {
        let (slot, fingerprint) = self.locate(request, request.audience);
        let held = slot.load(Relaxed);
        held >> 32 == fingerprint && second(now).wrapping_sub(held as u32) < LIFETIME_SECONDS
    }

    /// Clears it for the request's audience and those less personal.
    pub fn clear(&self, request: &Request) {
        let audiences = [Audience::Anonymous, Audience::Cookie, Audience::Credentials];
        for audience in audiences.into_iter().filter(|audience| *audience <= request.audience) {
            let (slot, fingerprint) = self.locate(request, audience);
            slot.fetch_update(Relaxed, Relaxed, |held| (held >> 32 == fingerprint).then_some(0)).ok();
        }
    }

    fn locate(&self, request: &Request, audience: Audience) -> (&AtomicU64, u64) {
        let bits = request.key.bits() ^ request.partition.map_or(0, |partition| partition.bits());
        (&self.0[(bits as usize).wrapping_add(audience as usize) % SLOTS], bits >> 32 | 1)
    }
}

fn second(time: Time) -> u32 {
    (time.0 / 1000) as u32
}
