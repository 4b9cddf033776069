//! Idle connections to one origin. Each thread reuses its own, so that a request and the task that
//! drives its connection never have to wake each other across threads.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;

use super::{Spelling, Upload};
use crate::net::descriptors;
use crate::observe::thread_slot;

const MAX_IDLE_PER_THREAD: usize = 256;

pub struct Connection {
    pub sender: SendRequest<Upload>,
    pub address: SocketAddr,
    /// How long it may sit unused.
    pub idle_timeout: Duration,
    /// The most header lines that it reads.
    pub header_lines: usize,
    /// How the next request's header names are to be written.
    pub spelling: Arc<Mutex<Option<Spelling>>>,
}

/// One thread's connections and when each expires, oldest first.
type Idle = Mutex<Vec<(Connection, Instant)>>;

pub struct Pool {
    by_thread: Box<[Idle]>,
    /// So that the many origins that are seldom used cost nothing to tend.
    may_hold_any: AtomicBool,
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        let by_thread = (0..(threads + 1).next_power_of_two()).map(|_| Mutex::default()).collect();
        Self { by_thread, may_hold_any: false.into() }
    }

    pub fn take(&self, now: Instant, header_lines: usize) -> Option<Connection> {
        let mut idle = self.own().lock();
        let usable = idle.iter().rposition(|(connection, expiry)| {
            now < *expiry && connection.header_lines >= header_lines && connection.sender.is_ready()
        })?;
        Some(idle.remove(usable).0)
    }

    pub fn put(&self, connection: Connection) {
        let mut idle = self.own().lock();
        if idle.len() < MAX_IDLE_PER_THREAD
            && !connection.sender.is_closed()
            && !connection.idle_timeout.is_zero()
            && descriptors::can_spare_outgoing()
        {
            let expiry = Instant::now() + connection.idle_timeout;
            idle.push((connection, expiry));
            self.may_hold_any.store(true, Relaxed);
        }
    }

    pub fn close_expired(&self) {
        if !self.may_hold_any.load(Relaxed) {
            return;
        }
        self.may_hold_any.store(false, Relaxed);
        let now = Instant::now();
        for idle in &self.by_thread {
            let mut idle = idle.lock();
            idle.retain(|(connection, expiry)| now < *expiry && !connection.sender.is_closed());
            self.may_hold_any.fetch_or(!idle.is_empty(), Relaxed);
        }
    }

    fn own(&self) -> &Idle {
        &self.by_thread[thread_slot() % self.by_thread.len()]
    }
}
