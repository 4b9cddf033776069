//! The one account of memory. A charge travels with its bytes, so an evicted body that a client is still
//! reading is still counted. Visitors have an allowance beside `cache.memory`, and may borrow half of that too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::waiting::{CountedConnection, WaitingConnections};
use crate::config::Cache;

/// A reservation of up to this size has `Slack::Reserve`.
const SMALL: u64 = 32 << 10;
/// A response that holds more than this never waits for more. Many such could otherwise fill a part, each waiting for the others.
pub const MAX_HELD_WHILE_WAITING: u64 = 64 << 10;
/// How long a reservation waits while room is being made.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);
/// The same, if no room could be made last time. That may have changed since.
const TIMEOUT_WHEN_EXHAUSTED: Duration = Duration::from_millis(50);
const SLOW_UPLOAD_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(5);
/// What may pile up for an upload while it waits for room.
const WAITING_UPLOAD: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// Responses that are stored, being filled, or evicted and still being read.
    Bodies,
    /// Connections' buffers and unsent bytes, requests in hand, and purge marks.
    Connections,
    /// The heads of waiting requests, where they are large.
    Heads,
    Uploads,
    /// Responses that are passing through, and compression.
    Downloads,
    /// The origin's side of tunnels and event streams.
    Streams,
}

/// How far a reservation may go.
#[derive(Clone, Copy)]
pub enum Slack {
    /// It stops short of the limit, by what is kept for new connections.
    LeaveLast,
    None,
    /// It may pass the limit a little, so that large ones cannot keep small ones out.
    Reserve,
    /// For the rest of a response that has begun, such as a slice or the end of a page. What was done for it would
    /// be lost, so it may pass the limit by more.
    Begun,
}

pub struct Budget {
    used: [AtomicU64; Part::ALL.len()],
    /// All parts but `Bodies` together.
    for_visitors: AtomicU64,
    /// The highest total since it was last taken.
    peak: AtomicU64,
    memory: u64,
    allowance: u64,
    limits: [u64; Part::ALL.len()],
    /// A bit for each part in which a reservation has failed.
    wanted: AtomicU8,
    /// A bit for each part in which no more room can be made.
    exhausted: AtomicU8,
    waiting_uploads: Semaphore,
    waiting_responses: WaitingConnections,
    /// Wakes the task that makes room.
    pub shortage: Notify,
}

/// Given back when dropped.
pub struct Charge {
    budget: Arc<Budget>,
    part: Part,
    bytes: u64,
}

struct Held<T> {
    data: T,
    _charge: Charge,
}

impl Part {
    const ALL: [Self; 6] =
        [Self::Bodies, Self::Connections, Self::Heads, Self::Uploads, Self::Downloads, Self::Streams];

    fn limit(self, memory: u64, allowance: u64) -> u64 {
        match self {
            // The store keeps to `memory` by itself. The rest is for fills, and for evicted bodies that are still read.
            Self::Bodies => memory + allowance.saturating_sub(Cache::usual_visitor_memory(memory)) / 2,
            Self::Connections => allowance + memory / 2,
            Self::Heads => allowance / 4,
            Self::Uploads => allowance - allowance / 8,
            Self::Downloads => allowance / 2 + memory / 8,
            // Their visitors' connections take up to twice as much again.
            Self::Streams => Self::Connections.limit(memory, allowance) / 5,
        }
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl Budget {
    pub fn new(memory: u64, allowance: u64) -> Arc<Self> {
        let (used, for_visitors, peak, wanted, exhausted, waiting_responses, shortage) = Default::default();
        let limits = Part::ALL.map(|part| part.limit(memory, allowance));
        let waiting_uploads = Semaphore::new((allowance / 2 / WAITING_UPLOAD).max(16) as usize);
        Arc::new(Self {
            used,
            for_visitors,
            peak,
            memory,
            allowance,
            limits,
            wanted,
            exhausted,
            waiting_uploads,
            waiting_responses,
            shortage,
        })
    }

    pub fn used(&self, part: Part) -> u64 {
        self.used[part as usize].load(Relaxed)
    }

    pub fn total(&self) -> u64 {
        self.used(Part::Bodies) + self.for_visitors()
    }

    pub fn take_peak(&self) -> u64 {
        self.peak.swap(0, Relaxed)
    }

    pub fn for_visitors(&self) -> u64 {
        self.for_visitors.load(Relaxed)
    }

    pub fn limit(&self, part: Part) -> u64 {
        self.limits[part as usize]
    }

    /// `cache.memory`.
    pub fn memory(&self) -> u64 {
        self.memory
    }

    pub fn is_exceeded(&self, part: Part) -> bool {
        self.used(part) > self.limit(part)
    }

    /// How far a part is past the point at which room is made. That comes before its limit, so that ordinary
    /// visitors never meet the limit. Bodies may fill theirs, since that is what a cache is for.
    pub fn excess(&self, part: Part) -> u64 {
        let limit = self.limit(part);
        match part {
            Part::Bodies | Part::Heads | Part::Streams => self.used(part).saturating_sub(limit),
            Part::Uploads | Part::Downloads => self.used(part).saturating_sub(limit - limit / 4),
            Part::Connections => (self.allowance / 4).saturating_sub_signed(self.free(part)),
        }
    }

    /// Whether there is room even for those who already have much.
    pub fn has_plenty(&self) -> bool {
        self.used(Part::Connections) < self.allowance / 2
            || self.free(Part::Connections) > self.allowance as i64
    }

    /// Whether new connections will soon be refused.
    pub fn is_nearly_full(&self) -> bool {
        self.free(Part::Connections) < self.last_room()
    }

    /// Whether evicting objects would give visitors more room.
    pub fn may_borrow(&self) -> bool {
        self.for_visitors() + self.allowance / 4 < self.limit(Part::Connections)
    }

    pub fn reserve(self: &Arc<Self>, part: Part, bytes: u64) -> Option<Charge> {
        let mut charge = self.charge(part, 0);
        charge.try_grow_to(bytes).then_some(charge)
    }

    /// As `reserve`, for what does nearly as well without the room. Nobody is dropped to make it.
    pub fn reserve_spare(self: &Arc<Self>, part: Part, bytes: u64) -> Option<Charge> {
        (self.free(part) >= bytes as i64).then(|| self.reserve(part, bytes)).flatten()
    }

    /// For what is small and already in memory. Eviction, or dropping a client, makes up for it.
    pub fn charge(self: &Arc<Self>, part: Part, bytes: u64) -> Charge {
        let mut charge = Charge { budget: self.clone(), part, bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Tries `attempt` until it gives something, for as long as room may yet be made in `part`.
    pub async fn with_room<T>(&self, part: Part, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(done) = attempt() {
            return Some(done);
        }
        let began = Instant::now();
        while began.elapsed()
            < if self.exhausted.load(Relaxed) & part.bit() == 0 {
                ROOM_TIMEOUT
            } else {
                TIMEOUT_WHEN_EXHAUSTED
            }
        {
            Box::pin(tokio::time::sleep(RETRY)).await;
            if let Some(done) = attempt() {
                return Some(done);
            }
        }
        None
    }

    /// Waits until a long response can be sent without taking the last of the room. False if it cannot.
    ///
    /// Those that wait hold memory too. If they could have all of it, none would be sent, and no room would come free.
    /// So they get three quarters of what connections can have now, and any more are refused at once.
    pub async fn wait_for_room_to_send(&self, connection: CountedConnection) -> bool {
        let for_connections =
            self.used(Part::Connections).saturating_add_signed(self.free(Part::Connections));
        let Some(_place) = self.waiting_responses.join(connection, for_connections - for_connections / 4)
        else {
            return false;
        };
        self.with_room(Part::Connections, || (!self.is_nearly_full()).then_some(())).await.is_some()
    }

    /// Whether a reservation has failed since the last call.
    pub fn take_wanted(&self, part: Part) -> bool {
        self.wanted.fetch_and(!part.bit(), Relaxed) & part.bit() != 0
    }

    pub fn set_exhausted(&self, part: Part, is_exhausted: bool) {
        if is_exhausted {
            self.exhausted.fetch_or(part.bit(), Relaxed);
        } else {
            self.exhausted.fetch_and(!part.bit(), Relaxed);
        }
    }

    /// What is kept for new connections and small requests.
    fn last_room(&self) -> i64 {
        (self.allowance / 8) as i64
    }

    /// The room that is left for a part, by all the limits that bind it.
    fn free(&self, part: Part) -> i64 {
        let own = self.limit(part) as i64 - self.used(part) as i64;
        let visitors = self.for_visitors() as i64;
        // The allocator rounds a body's size up by as much as an eighth.
        let bodies = self.used(Part::Bodies) + self.used(Part::Bodies) / 8;
        let in_all = (self.memory + self.allowance) as i64 - bodies as i64 - visitors;
        let for_visitors = in_all.min(self.limit(Part::Connections) as i64 - visitors);
        let last = self.last_room();
        match part {
            Part::Bodies => own.min(in_all - last),
            Part::Connections => for_visitors,
            _ => own.min(for_visitors - last),
        }
    }
}

/// How an upload waits for room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UploadKind {
    /// It is too short to pile up meanwhile, so any number may wait.
    Form,
    /// Its data goes on piling up, so only so many may wait.
    Fast,
    /// It has cost its visitor much time already, so it waits longer.
    Slow,
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Changes its size, whether there is room or not.
    pub fn set(&mut self, bytes: u64) {
        let budget = &self.budget;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes != before {
            budget.used[self.part as usize].fetch_add(bytes.wrapping_sub(before), Relaxed);
            if self.part != Part::Bodies {
                budget.for_visitors.fetch_add(bytes.wrapping_sub(before), Relaxed);
            }
        }
        if bytes > before + SMALL {
            budget.peak.fetch_max(budget.total(), Relaxed);
        }
        if bytes > before && (budget.excess(self.part) > 0 || budget.excess(Part::Connections) > 0) {
            budget.shortage.notify_one();
        }
    }

    /// False, and unchanged, if there is no room.
    pub fn try_grow_to(&mut self, bytes: u64) -> bool {
        self.try_grow_within(bytes, if bytes <= SMALL { Slack::Reserve } else { Slack::None })
    }

    pub fn try_grow_within(&mut self, bytes: u64, slack: Slack) -> bool {
        let before = self.bytes;
        if bytes <= before {
            return true;
        }
        // It is counted first, so that two threads cannot both take the last of the room.
        self.set(bytes);
        let budget = &self.budget;
        let part = self.part;
        let slack = match slack {
            Slack::LeaveLast => -budget.last_room(),
            Slack::None => 0,
            Slack::Reserve => 2 << 20,
            Slack::Begun => 8 << 20,
        };
        let fits = budget.free(part) + slack >= 0;
        if !fits {
            self.set(before);
            self.budget.wanted.fetch_or(self.part.bit(), Relaxed);
            self.budget.shortage.notify_one();
        }
        fits
    }

    /// As `try_grow_to`. If it holds next to nothing yet, it waits while room is being made.
    pub async fn grow_to(&mut self, bytes: u64) -> bool {
        if self.bytes > MAX_HELD_WHILE_WAITING {
            return self.try_grow_to(bytes);
        }
        self.wait_to_grow_to(bytes).await
    }

    /// As `grow_to`, for an upload.
    ///
    /// It waits whatever it holds. A webhook's body cannot be given all its room on its sender's word, and a purge is
    /// lost if it is refused while stalled uploads are being dropped. Any other upload holds little when it waits.
    pub async fn grow_for_upload(&mut self, bytes: u64, kind: UploadKind) -> bool {
        match kind {
            UploadKind::Form => self.wait_to_grow_to(bytes).await,
            UploadKind::Fast => match self.budget.clone().waiting_uploads.try_acquire() {
                Ok(_waiting) => self.wait_to_grow_to(bytes).await,
                Err(_) => self.try_grow_to(bytes),
            },
            UploadKind::Slow => {
                let began = Instant::now();
                while !self.wait_to_grow_to(bytes).await {
                    if began.elapsed() > SLOW_UPLOAD_TIMEOUT {
                        return false;
                    }
                }
                true
            }
        }
    }

    async fn wait_to_grow_to(&mut self, bytes: u64) -> bool {
        self.budget.clone().with_room(self.part, || self.try_grow_to(bytes).then_some(())).await.is_some()
    }

    /// Moves up to `bytes` of this charge into one of its own.
    pub fn split(&mut self, bytes: u64) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { budget: self.budget.clone(), part: self.part, bytes }
    }

    /// For bytes that are kept.
    pub fn attach(self, data: Vec<u8>) -> Bytes {
        // Shrinking in place would leave the allocator holding the spare room, uncounted.
        let data: Box<[u8]> = if data.capacity() == data.len() { data.into() } else { data[..].into() };
        self.attach_as_it_is(data)
    }

    pub fn attach_as_it_is(self, data: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        if data.as_ref().is_empty() { Bytes::new() } else { Bytes::from_owner(Held { data, _charge: self }) }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        self.data.as_ref()
    }
}
