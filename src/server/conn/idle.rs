//! The connections that are between requests, oldest first. They are the first to go when room is short: one that is
//! dismissed is woken, and closes itself in the way that its protocol has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::memory::{Budget, Part};
use crate::observe::{Count, Counters, Gauge};

/// A client may be about to use a connection that has been idle for less. So that goes only if another would be refused.
const SETTLED: Duration = Duration::from_secs(2);

pub struct IdleConnections {
    state: Mutex<State>,
    /// The most bytes that they may hold together.
    ceiling: u64,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct State {
    listed: BTreeMap<Key, Entry>,
    listed_bytes: u64,
    /// Those that are dismissed and have yet to close.
    leaving: Amount,
    last_number: u32,
}

/// Since when it is idle, and a number to tell apart those of one instant.
type Key = (Instant, u32);

struct Entry {
    waker: Waker,
    bytes: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub connections: usize,
    pub bytes: u64,
}

/// One connection's entry. Drop it when the connection has a request again, or has closed.
pub struct Listing {
    list: Arc<IdleConnections>,
    key: Key,
    bytes: u32,
}

impl IdleConnections {
    pub fn new(budget: &Budget, counters: Arc<Counters>) -> Arc<Self> {
        let ceiling = budget.limit(Part::Connections) / 2;
        Arc::new(Self { state: Mutex::default(), ceiling, counters })
    }

    pub fn list(self: &Arc<Self>, since: Instant, bytes: u64, waker: Waker) -> Listing {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        let mut state = self.state.lock();
        state.last_number = state.last_number.wrapping_add(1);
        let key = (since, state.last_number);
        state.listed.insert(key, Entry { waker, bytes });
        state.listed_bytes += u64::from(bytes);
        self.counters.shift(Gauge::IdleConnections, 1);
        self.dismiss_while(&mut state, |state, _| state.listed_bytes > self.ceiling);
        Listing { list: self.clone(), key, bytes }
    }

    /// Sees to it that `wanted` is leaving, as far as there are idle connections. False if none is leaving.
    pub fn dismiss(&self, wanted: Amount, is_urgent: bool) -> bool {
        let now = Instant::now();
        let mut state = self.state.lock();
        // Those that are hardly idle do not go for a lack of memory that they could not make up for.
        let takes_any = is_urgent && state.listed_bytes + state.leaving.bytes >= wanted.bytes;
        self.dismiss_while(&mut state, |State { leaving, .. }, since| {
            (leaving.connections < wanted.connections || leaving.bytes < wanted.bytes)
                && (takes_any || now.saturating_duration_since(since) >= SETTLED)
        });
        state.leaving.connections > 0
    }

    /// Whether some are leaving, or those that are listed hold at least `bytes`.
    pub fn may_yet_free(&self, bytes: u64) -> bool {
        let state = self.state.lock();
        state.leaving.connections > 0 || state.listed_bytes >= bytes
    }

    /// What is about to be given back.
    pub fn leaving(&self) -> Amount {
        self.state.lock().leaving
    }

    /// Has each look at the server's state again.
    pub fn wake_all(&self) {
        for entry in self.state.lock().listed.values() {
            entry.waker.wake_by_ref();
        }
    }

    /// `is_wanted` is told since when the oldest is idle.
    fn dismiss_while(&self, state: &mut State, is_wanted: impl Fn(&State, Instant) -> bool) {
        while state.listed.first_key_value().is_some_and(|((since, _), _)| is_wanted(state, *since))
            && let Some((_, Entry { waker, bytes })) = state.listed.pop_first()
        {
            state.listed_bytes -= u64::from(bytes);
            state.leaving.bytes += u64::from(bytes);
            state.leaving.connections += 1;
            self.counters.add(Count::IdleConnectionsClosed, 1);
            waker.wake();
        }
    }
}

impl Listing {
    pub fn is_dismissed(&self) -> bool {
        !self.list.state.lock().listed.contains_key(&self.key)
    }

    /// For a connection that now holds only `bytes`.
    pub fn resized(mut self, bytes: u64) -> Self {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        let mut state = self.list.state.lock();
        if let Some(entry) = state.listed.get_mut(&self.key) {
            entry.bytes = bytes;
            state.listed_bytes = state.listed_bytes - u64::from(self.bytes) + u64::from(bytes);
            self.bytes = bytes;
        }
        drop(state);
        self
    }

    pub fn since(&self) -> Instant {
        self.key.0
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.list.counters.shift(Gauge::IdleConnections, -1);
        let mut state = self.list.state.lock();
        if state.listed.remove(&self.key).is_some() {
            state.listed_bytes -= u64::from(self.bytes);
        } else {
            state.leaving.bytes -= u64::from(self.bytes);
            state.leaving.connections -= 1;
        }
    }
}
