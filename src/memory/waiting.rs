//! What is held by the connections whose responses wait for room to be sent in.

use foldhash::HashMap;
use parking_lot::Mutex;

/// A visitor's connection, and what it was counted for when a request came.
#[derive(Clone, Copy, Default)]
pub struct CountedConnection {
    /// No other open connection has the same.
    pub id: usize,
    pub bytes: u64,
}

#[derive(Default)]
pub struct WaitingConnections(Mutex<State>);

#[derive(Default)]
struct State {
    by_id: HashMap<usize, Entry>,
    bytes: u64,
}

struct Entry {
    responses: usize,
    bytes: u64,
}

/// One response's, until it is dropped.
pub struct Place<'a> {
    waiting: &'a WaitingConnections,
    id: usize,
}

impl WaitingConnections {
    /// `None` if they would then hold more than `limit`. A connection counts once, however many of its responses wait.
    pub fn join(&self, CountedConnection { id, bytes }: CountedConnection, limit: u64) -> Option<Place<'_>> {
        let mut state = self.0.lock();
        if let Some(entry) = state.by_id.get_mut(&id) {
            entry.responses += 1;
        } else if state.bytes + bytes <= limit {
            state.bytes += bytes;
            state.by_id.insert(id, Entry { responses: 1, bytes });
        } else {
            return None;
        }
        Some(Place { waiting: self, id })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let state = &mut *self.waiting.0.lock();
        let Some(entry) = state.by_id.get_mut(&self.id) else { return };
        entry.responses -= 1;
        if entry.responses == 0 {
            state.bytes -= entry.bytes;
            state.by_id.remove(&self.id);
        }
    }
}
