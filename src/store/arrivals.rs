//! What the store must remember while copies are arriving from the last process.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::policy::Key;

/// One MiB. With 100,000 keys changed, about one other in a hundred shares a bit, and is a miss.
const WORDS: usize = 1 << 17;

pub struct Arrivals {
    /// The sequence before this process applied any purge of its own. Every copy that arrives has it as its lease.
    pub lease: u64,
    /// A bit for each key that has been stored or removed since then. What arrives for it may be older.
    changed: Box<[AtomicU64]>,
}

impl Arrivals {
    pub fn new(lease: u64) -> Self {
        Self { lease, changed: (0..WORDS).map(|_| 0.into()).collect() }
    }

    pub fn note_change(&self, key: Key) {
        let (word, bit) = self.place(key);
        word.fetch_or(bit, SeqCst);
    }

    pub fn has_changed(&self, key: Key) -> bool {
        let (word, bit) = self.place(key);
        word.load(SeqCst) & bit != 0
    }

    fn place(&self, key: Key) -> (&AtomicU64, u64) {
        (&self.changed[(key.bits() / 64) as usize % WORDS], 1 << (key.bits() % 64))
    }
}
