//! Which of other nodes' keys are asked for often enough to be worth a copy here. It is a fixed table
//! in which a newer key takes an older one's place, so a mistake only costs a request to a peer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Time;
use crate::policy::Key;

const SLOTS: usize = 1 << 16;
const WINDOW_SECONDS: u32 = 10;

/// In each slot: 24 bits of the key, the second at which counting began, and the count.
pub struct HotKeys(Box<[AtomicU64]>);

impl HotKeys {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| 0.into()).collect())
    }

    /// Counts `requests` more, and returns how many there have been in this window.
    pub fn add(&self, key: Key, requests: usize, now: Time) -> u8 {
        let (slot, tag, second) =
            (&self.0[key.bits() as usize % SLOTS], key.bits() >> 40, (now.0 / 1000) as u32);
        let old = slot.load(Relaxed);
        let goes_on = old >> 40 == tag && second.wrapping_sub((old >> 8) as u32) < WINDOW_SECONDS;
        let (began, count) = if goes_on { ((old >> 8) as u32, old as u8) } else { (second, 0) };
        let count = count.saturating_add(requests.try_into().unwrap_or(u8::MAX));
        slot.store(tag << 40 | u64::from(began) << 8 | u64::from(count), Relaxed);
        count
    }
}
