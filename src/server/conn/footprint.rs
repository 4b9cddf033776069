//! What one connection is counted for in the memory account. hyper, rustls and the kernel do not say what they
//! hold, so these are estimates from measurement.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::memory::{Charge, CountedConnection, Slack};
use crate::net::descriptors::Descriptor;
use crate::server::workers::Assignment;

/// Most of it is the kernel's, for the socket. It is all that an HTTP/1 connection holds while it rests.
pub const ACCEPTED: u64 = 5 << 10;
pub const TLS: u64 = 12 << 10;
pub const HTTP_2: u64 = 32 << 10;
/// A whole connection. Half of it is for what its client may send ahead.
pub const QUIC: u64 = 128 << 10;
pub const STREAM: u64 = 3 << 10;
/// Beside `STREAM`.
pub const QUIC_STREAM: u64 = 3 << 10;
/// What the kernel holds for a client that is not reading. TLS holds `UNSENT_TLS` more.
pub const UNSENT: u64 = crate::net::KERNEL_UNSENT;
pub const UNSENT_TLS: u64 = 64 << 10;
/// hyper's read buffer starts at this size, and so does its write buffer.
const FIRST_BUFFER: usize = 8 << 10;
/// It gives back no less than this at once, so that streams that come and go leave the shared account alone.
const HYSTERESIS: u64 = 32 << 10;

pub struct Footprint {
    /// The bytes that it needs, and its charge. A connection to a private port has none, so it never lacks room.
    state: Option<Mutex<(u64, Charge)>>,
    /// The size of hyper's, or zero while hyper does not run the connection.
    read_buffer: AtomicUsize,
    _place: Place,
}

/// A connection's place under the limits on how many there are.
pub struct Place {
    _assignment: Assignment,
    _descriptor: Option<Descriptor>,
    _visitor: Option<TaskTrackerToken>,
}

impl Place {
    pub fn new(
        assignment: Assignment,
        descriptor: Option<Descriptor>,
        visitor: Option<TaskTrackerToken>,
    ) -> Self {
        Self { _assignment: assignment, _descriptor: descriptor, _visitor: visitor }
    }
}

impl Footprint {
    pub fn new(charge: Option<Charge>, place: Place) -> Arc<Self> {
        let state = charge.map(|charge| Mutex::new((charge.bytes(), charge)));
        Arc::new(Self { state, read_buffer: 0.into(), _place: place })
    }

    /// `None` for a connection to a private port.
    pub fn bytes(&self) -> Option<u64> {
        Some(self.state.as_ref()?.lock().1.bytes())
    }

    pub fn counted(self: &Arc<Self>) -> CountedConnection {
        CountedConnection { id: Arc::as_ptr(self).addr(), bytes: self.bytes().unwrap_or(0) }
    }

    /// Hears that hyper no longer runs the connection.
    pub fn release_buffers(&self) {
        let size = self.read_buffer.swap(0, Relaxed);
        let Some(state) = &self.state else { return };
        let (needed, charge) = &mut *state.lock();
        *needed -= 2 * size as u64;
        charge.set(*needed);
    }

    /// For hyper's buffers, before it is given the connection. False if there is no room.
    pub fn try_add_buffers(&self) -> bool {
        let fits = self.try_add(2 * FIRST_BUFFER as u64, Slack::Reserve);
        self.read_buffer.store(if fits { FIRST_BUFFER } else { 0 }, Relaxed);
        fits
    }

    pub fn try_add(&self, bytes: u64, slack: Slack) -> bool {
        let Some(state) = &self.state else { return true };
        let (needed, charge) = &mut *state.lock();
        let fits = charge.try_grow_within(*needed + bytes, slack);
        *needed += if fits { bytes } else { 0 };
        fits
    }

    pub fn add(&self, bytes: u64) {
        let Some(state) = &self.state else { return };
        let (needed, charge) = &mut *state.lock();
        *needed += bytes;
        charge.set(charge.bytes().max(*needed));
    }

    pub fn remove(&self, bytes: u64) {
        let Some(state) = &self.state else { return };
        let (needed, charge) = &mut *state.lock();
        *needed -= bytes;
        if charge.bytes() - *needed > HYSTERESIS {
            charge.set(*needed);
        }
    }

    /// False if no head on this connection can be larger than `limit`. It may be one read and a recorded rest.
    #[inline]
    pub fn may_hold_more_than(&self, limit: u64) -> bool {
        let buffer = self.read_buffer.load(Relaxed);
        buffer > FIRST_BUFFER || 2 * buffer as u64 > limit
    }

    /// Hears that hyper holds `bytes` that were read. Its buffer does not shrink. False if there is no room for it.
    #[inline]
    pub fn fit_read(&self, bytes: usize) -> bool {
        let before = self.read_buffer.load(Relaxed);
        bytes <= before || before == 0 || {
            let size = bytes.next_power_of_two();
            // A connection that has been accepted gets to send a usual request, so that it can be told of a refusal.
            let slack = if size <= 2 * FIRST_BUFFER { Slack::Reserve } else { Slack::LeaveLast };
            let fits = self.try_add(2 * (size - before) as u64, slack);
            self.read_buffer.store(if fits { size } else { before }, Relaxed);
            fits
        }
    }
}
