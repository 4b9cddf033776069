//! How one request's client keeps up with its upload and its response, and what the edge holds meanwhile.
//! Only time spent waiting for the client counts.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::net::SharedSlot;
use crate::origin::transport::Progress;

/// A client makes a step each time that it has moved this many bytes, so that a trickle is not taken for progress.
const STEP: u64 = 16 << 10;
/// Buffers on the way take the first bytes whether the client reads or not. A step after this wait is its own.
const BUFFERS_FILL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace(Mutex<State>);

#[derive(Default)]
pub struct State {
    /// The visitor, if that is not the connection's other end.
    pub client: Option<IpAddr>,
    pub upload: Option<Arc<Progress>>,
    /// The response's place at the origin.
    pub slot: Option<Arc<SharedSlot>>,
    /// Whether the response has bytes that are counted under `Part::Downloads`.
    pub is_passing: bool,
    /// Whether it keeps no stored or filling body in memory.
    pub is_unstored: bool,
    /// The length of a large response that is sent from memory.
    pub pinned: u64,
    /// Its upload is to fail, to make room for others.
    pub is_cut_off: bool,
    /// It has been told to end, to make room for others.
    pub is_dropped: bool,
    /// There while more of the upload is awaited.
    upload_waker: Option<Waker>,
    /// Pieces of the response that the client has yet to take.
    unsent: usize,
    first_waited: Option<Instant>,
    waiting_since: Option<Instant>,
    last_wait_ended: Option<Instant>,
    /// The earlier waits together, and that sum at the last byte and at the last step.
    waited: Duration,
    at_byte: Duration,
    at_step: Duration,
    moved: u64,
}

/// A client that is being waited for.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub for_upload: bool,
    pub began: Instant,
    pub in_all: Duration,
    pub since_byte: Duration,
    pub since_step: Duration,
    /// Whether it has shown that it really reads or sends.
    pub has_kept_up: bool,
}

impl Pace {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    pub fn await_upload(&mut self, waker: Option<Waker>) {
        self.upload_waker = waker;
        self.update();
    }

    pub fn add_unsent(&mut self, pieces: isize) {
        self.unsent = self.unsent.saturating_add_signed(pieces);
        self.update();
    }

    /// For the next request on its connection, which may still be sending the last response.
    pub fn restart(&mut self) {
        *self = Self { unsent: self.unsent, ..Self::default() };
        self.update();
    }

    pub fn moved(&mut self, bytes: usize) {
        let before = self.moved;
        self.moved += bytes as u64;
        self.at_byte = self.waited + self.waiting_since.map_or(Duration::ZERO, |since| since.elapsed());
        if self.moved / STEP > before / STEP {
            self.at_step = self.at_byte;
        }
    }

    /// Makes the upload fail, unless its client has just sent more.
    pub fn cut_off_upload(&mut self) {
        self.is_cut_off = self.upload_waker.is_some();
        if let Some(waker) = &self.upload_waker {
            waker.wake_by_ref();
        }
    }

    pub fn wait(&self, now: Instant) -> Option<Wait> {
        let in_all = self.waited + now.saturating_duration_since(self.waiting_since?);
        Some(Wait {
            for_upload: self.unsent == 0,
            began: self.first_waited?,
            in_all,
            since_byte: in_all.saturating_sub(self.at_byte),
            since_step: in_all.saturating_sub(self.at_step),
            has_kept_up: self.at_step >= BUFFERS_FILL,
        })
    }

    pub fn has_waited_within(&self, span: Duration, now: Instant) -> bool {
        self.last_wait_ended.is_some_and(|ended| now.saturating_duration_since(ended) < span)
    }

    fn update(&mut self) {
        if self.unsent == 0 && self.upload_waker.is_none() {
            if let Some(since) = self.waiting_since.take() {
                self.waited += *self.last_wait_ended.insert(Instant::now()) - since;
            }
        } else {
            self.first_waited.get_or_insert(*self.waiting_since.get_or_insert_with(Instant::now));
        }
    }
}
