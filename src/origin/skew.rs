//! Learns that an origin's clock runs behind ours. Its `Date` would otherwise make every response look old on
//! arrival, and a short lifetime would be over before it began. One old `Date` is still taken as an old response.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderMap, header};
use parking_lot::Mutex;

use crate::clock::Time;
use crate::policy::headers::fields;

/// Lags within this of each other are the same, since `Date` has whole seconds.
const TOLERANCE: Duration = Duration::from_secs(2);
/// After this many larger lags in a row, the origin's clock is taken to have been set back.
const MAX_LARGER_IN_A_ROW: u8 = 8;

#[derive(Default)]
pub struct Skew {
    state: Mutex<State>,
    known_seconds: AtomicU64,
    /// Once the lag is known, one response in each second is looked at.
    rests_during: AtomicU64,
}

#[derive(Default)]
struct State {
    /// The least lag of late. A response may be older than the clock explains, but not newer.
    lag: Option<Duration>,
    larger_in_a_row: u8,
}

impl Skew {
    pub fn known(&self) -> Duration {
        Duration::from_secs(self.known_seconds.load(Relaxed))
    }

    pub fn observe(&self, response: &HeaderMap, requested: Time) {
        let second = requested.whole_seconds();
        // With `Age`, the response comes from a cache and its `Date` is rightly old.
        if self.rests_during.load(Relaxed) == second.0 || response.contains_key(header::AGE) {
            return;
        }
        let Some(date) = fields::date_of(response, header::DATE) else { return };
        let lag = second.since(date);
        let mut state = self.state.lock();
        match state.lag {
            Some(least) if lag.abs_diff(least) <= TOLERANCE => {
                state.larger_in_a_row = 0;
                self.known_seconds.store(if least > TOLERANCE { least.as_secs() } else { 0 }, Relaxed);
                self.rests_during.store(second.0, Relaxed);
            }
            Some(least) if lag > least && state.larger_in_a_row < MAX_LARGER_IN_A_ROW => {
                state.larger_in_a_row += 1
            }
            _ => {
                *state = State { lag: Some(lag), larger_in_a_row: 0 };
                self.known_seconds.fetch_min(lag.as_secs(), Relaxed);
            }
        }
    }
}
