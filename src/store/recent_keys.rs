//! Counts for keys that were seen lately, in a table of fixed size. A new key takes the slot of an
//! older one, so use it only where forgetting a key costs a little time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Time;

const SECOND_MASK: u64 = (1 << 24) - 1;

pub struct RecentKeys {
    /// Each has 32 bits of a key, 24 of the second at which counting began, and 8 of the count.
    slots: Box<[AtomicU64]>,
    lifetime_seconds: u64,
}

impl RecentKeys {
    pub fn new(slots: usize, lifetime_seconds: u64) -> Self {
        Self { slots: (0..slots).map(|_| 0.into()).collect(), lifetime_seconds }
    }

    /// `key` is any 64 evenly spread bits, such as `Key::bits`.
    pub fn contains(&self, key: u64, now: Time) -> bool {
        self.current(key, now).is_some()
    }

    /// Returns the key's count since it was first added within the lifetime.
    pub fn add(&self, key: u64, amount: u8, now: Time) -> u8 {
        let entry = self.current(key, now).unwrap_or(new_entry(key, now));
        let count = (entry as u8).saturating_add(amount);
        self.slot(key).store(entry & !0xff | u64::from(count), Relaxed);
        count
    }

    /// Adds the key with a whole lifetime ahead of it.
    pub fn renew(&self, key: u64, now: Time) {
        self.set(key, 1, now);
    }

    /// The same, with this count.
    pub fn set(&self, key: u64, count: u8, now: Time) {
        self.slot(key).store(new_entry(key, now) | u64::from(count), Relaxed);
    }

    pub fn count(&self, key: u64, now: Time) -> Option<u8> {
        self.current(key, now).map(|entry| entry as u8)
    }

    pub fn remove(&self, key: u64) {
        self.slot(key).fetch_update(Relaxed, Relaxed, |entry| (entry >> 32 == key >> 32).then_some(0)).ok();
    }

    fn current(&self, key: u64, now: Time) -> Option<u64> {
        let entry = self.slot(key).load(Relaxed);
        let age = || (now.0 / 1000).wrapping_sub(entry >> 8) & SECOND_MASK;
        (entry >> 32 == key >> 32 && entry != 0 && age() < self.lifetime_seconds).then_some(entry)
    }

    fn slot(&self, key: u64) -> &AtomicU64 {
        &self.slots[key as usize % self.slots.len()]
    }
}

fn new_entry(key: u64, now: Time) -> u64 {
    key >> 32 << 32 | ((now.0 / 1000) & SECOND_MASK) << 8
}

#[test]
fn a_key_is_counted_until_it_expires_or_loses_its_slot() {
    let table = RecentKeys::new(4, 10);
    let key = 7 << 32 | 1;
    let rival = 8 << 32 | 1;
    let at = |seconds: u64| Time((1_700_000_000 + seconds) * 1000);
    assert_eq!([0, 9, 10].map(|second| table.add(key, 2, at(second))), [2, 4, 2]);
    table.renew(key, at(15));
    table.remove(rival);
    assert_eq!([24, 25].map(|second| table.contains(key, at(second))), [true, false]);
    assert_eq!((table.add(rival, 255, at(16)), table.add(rival, 1, at(16))), (255, 255));
    assert!(!table.contains(key, at(16)));
}
