//! Gives freed memory back to the system. The allocator does that only in passing, so an idle thread would keep it.

use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay;

use super::Budget;

const PAUSE: Duration = Duration::from_secs(1);
const WORTH_GIVING: u64 = 4 << 20;
/// Memory that one thread frees may be another's to give, so each has several goes.
const ROUNDS: u8 = 3;

/// The most that the account has held since memory was last given back.
pub struct Peak {
    bytes: u64,
    rounds_left: u8,
    looked: Instant,
}

impl Default for Peak {
    fn default() -> Self {
        Self { bytes: 0, rounds_left: 0, looked: Instant::now() }
    }
}

impl Peak {
    /// Call it now and then. True if every thread that allocates much should now call `give_back`.
    pub fn has_passed(&mut self, budget: &Budget) -> bool {
        if self.looked.elapsed() < PAUSE {
            return false;
        }
        self.looked = Instant::now();
        let now = budget.total();
        let peak = budget.take_peak();
        self.bytes = self.bytes.max(peak).max(now);
        if self.bytes - now >= WORTH_GIVING.max(self.bytes / 4) {
            (self.bytes, self.rounds_left) = (now, ROUNDS);
        }
        self.rounds_left.checked_sub(1).map(|left| self.rounds_left = left).is_some()
    }
}

pub fn give_back() {
    mimalloc::collect(true);
}

/// While it lives, the allocator gives back each page as soon as it is free. That costs time, and keeps what
/// dropped clients have freed from adding up.
pub struct EagerPageRelease {
    usual_delay: std::ffi::c_long,
}

impl EagerPageRelease {
    pub fn begin() -> Self {
        let usual_delay = mimalloc::option_get(mi_option_purge_delay);
        give_back();
        mimalloc::option_set(mi_option_purge_delay, 0);
        Self { usual_delay }
    }
}

impl Drop for EagerPageRelease {
    fn drop(&mut self) {
        // Another edge in this process may have begun first, and will end it.
        if self.usual_delay != 0 {
            mimalloc::option_set(mi_option_purge_delay, self.usual_delay);
        }
    }
}
