//! What the streams of one connection share: how much may be on its way to the client, and from it.
//!
//! With TCP the kernel holds those bytes. With QUIC we do, so both amounts are bounded and counted here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use h3::error::Code;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::resets::StatelessResets;
use crate::memory::Part;
use crate::server::ServerContext;
use crate::server::conn::activity::Activity;

/// What a client may send ahead on a connection that has no upload.
pub const BASE_WINDOW: u32 = 64 << 10;
/// The most that uploads add to that.
const UPLOADS_WINDOW: u64 = 1 << 20;
/// What may be unacknowledged is twice the congestion window, between these two. Past the first, the client is
/// being waited for, as when a socket is full.
const LEAST_IN_FLIGHT: i64 = 48 << 10;
const MOST_IN_FLIGHT: i64 = 2 << 20;

pub struct Link {
    pub connection: quinn::Connection,
    pub activity: Arc<Activity>,
    pub in_flight: Arc<InFlight>,
    pub server: Arc<ServerContext>,
    /// Whether a response was so large that its client may have acknowledged it and not yet read it.
    pub has_sent_large: AtomicBool,
    /// Streams that wait for room take it in order. quinn's own window would favour a few.
    turn: tokio::sync::Mutex<()>,
    uploads: Mutex<Uploads>,
    resets: Arc<StatelessResets>,
    /// The connection is driven until this is dropped.
    _in_use: oneshot::Sender<()>,
}

/// The bytes that quinn has taken and the client has not acknowledged.
pub struct InFlight {
    bytes: AtomicI64,
    shrunk: Notify,
    activity: Arc<Activity>,
}

#[derive(Default)]
struct Uploads {
    wanted: u64,
    /// Credit cannot be taken back, so it is counted until the connection ends.
    granted: u64,
}

impl Link {
    pub fn new(
        connection: quinn::Connection,
        activity: Arc<Activity>,
        server: Arc<ServerContext>,
        resets: Arc<StatelessResets>,
        _in_use: oneshot::Sender<()>,
    ) -> Arc<Self> {
        let (bytes, shrunk, has_sent_large, turn, uploads) = Default::default();
        let in_flight = Arc::new(InFlight { bytes, shrunk, activity: activity.clone() });
        Arc::new(Self {
            connection,
            activity,
            in_flight,
            server,
            has_sent_large,
            turn,
            uploads,
            resets,
            _in_use,
        })
    }

    pub fn close(&self, code: Code) {
        self.connection.close(to_quic(code), b"");
    }

    /// Sends a packet, so that a client does not take the connection for dead. quinn has no call for a PING, but it
    /// announces a wider window.
    pub fn keep_alive(&self) {
        let window = BASE_WINDOW + self.uploads.lock().granted as u32;
        self.connection.set_receive_window((window + 1).into());
        self.connection.set_receive_window(window.into());
    }

    /// Resolves when it is this stream's turn to send a piece.
    pub async fn room(&self) {
        let _turn = self.turn.lock().await;
        while !self.has_room() {
            self.in_flight.shrunk.notified().await;
        }
    }

    fn has_room(&self) -> bool {
        let bytes = self.in_flight.bytes.load(Relaxed);
        bytes < LEAST_IN_FLIGHT
            || (bytes < MOST_IN_FLIGHT
                && self.server.budget.excess(Part::Downloads) == 0
                && (bytes as u64) < 2 * self.connection.stats().path.cwnd)
    }

    /// Widens the connection's window for an upload. While memory is short it stays narrow, and the upload is slower.
    pub fn begin_upload(&self, window: u64) {
        let mut uploads = self.uploads.lock();
        uploads.wanted += window;
        let wanted = uploads.wanted.saturating_sub(u64::from(BASE_WINDOW) / 2).min(UPLOADS_WINDOW);
        if wanted > uploads.granted && self.server.budget.has_plenty() {
            self.activity.footprint.add(wanted - uploads.granted);
            uploads.granted = wanted;
            self.connection.set_receive_window((BASE_WINDOW + wanted as u32).into());
        }
    }

    pub fn end_upload(&self, window: u64) {
        self.uploads.lock().wanted -= window;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.resets.note_ended(self.connection.remote_address(), Instant::now());
    }
}

impl InFlight {
    /// quinn's lock may be held meanwhile.
    pub fn add(&self, bytes: i64) {
        self.activity.set_blocked(self.bytes.fetch_add(bytes, Relaxed) + bytes >= LEAST_IN_FLIGHT);
        if bytes < 0 {
            self.shrunk.notify_one();
        }
    }

    pub fn activity(&self) -> &Activity {
        &self.activity
    }
}

pub fn to_quic(code: Code) -> quinn::VarInt {
    quinn::VarInt::from_u64(code.value()).unwrap_or(quinn::VarInt::MAX)
}
