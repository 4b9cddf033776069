//! What more or less memory would do to the hit ratio. A request for a sampled key only appends to its thread's
//! buffer; the sweeper's thread runs the simulation.

mod advice;
mod miniature;
mod simulation;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use http::StatusCode;
use parking_lot::Mutex;

pub use self::advice::{Advice, Estimate};
use self::miniature::Use;
pub use self::simulation::FACTORS;
use self::simulation::{Simulation, is_sampled};
use super::{Meta, Object};
use crate::clock::Time;
use crate::config::Eviction;
use crate::observe::{Count, Counters, Verdict, thread_slot};
use crate::policy::Key;

const MAX_BUFFERED_PER_THREAD: usize = 8192;
/// While every size has room, a hit tells nothing but which objects are in use, and one in this many is enough.
const HITS_SKIPPED: u32 = 64;

pub struct Sizing {
    /// Copies of what the simulation says, so that a request needs no lock.
    halvings: AtomicU32,
    has_room: AtomicBool,
    /// Every hit is sampled, and counts towards its object's `demand` in place of the estimate.
    counts_demand: AtomicBool,
    buffers: Box<[Buffer]>,
    simulation: Mutex<Simulation>,
}

#[derive(Default)]
#[repr(align(128))]
struct Buffer(Mutex<Vec<Event>>);

enum Event {
    Used(Use),
    Purged(u64),
}

impl Sizing {
    pub fn new(capacity: u64, eviction: Eviction, threads: usize) -> Self {
        Self {
            halvings: 0.into(),
            has_room: true.into(),
            counts_demand: false.into(),
            buffers: (0..threads + 1).map(|_| Buffer::default()).collect(),
            simulation: Mutex::new(Simulation::new(capacity, eviction)),
        }
    }

    #[inline]
    pub fn served(&self, key: Key, object: &Object, now: Time) {
        if let Some(id) = self.sampled(key, &object.meta)
            && (!self.has_room.load(Relaxed) || fastrand::u32(..).is_multiple_of(HITS_SKIPPED))
        {
            self.used(id, object, now);
        }
    }

    /// An upgrade wants to know which objects are hot. It borrows the sampling, so that hits pay nothing at other times.
    pub fn count_demand(&self, is_on: bool) {
        self.counts_demand.store(is_on, Relaxed);
        self.catch_up();
    }

    pub(super) fn stored(&self, key: Key, object: &Object) {
        if let Some(id) = self.sampled(key, &object.meta) {
            self.used(id, object, object.meta.terms.received);
        }
    }

    pub(super) fn purged(&self, key: Key, meta: &Meta) {
        if let Some(id) = self.sampled(key, meta) {
            self.push(Event::Purged(id));
        }
    }

    /// Works through what has happened. Call it on a timer.
    pub(super) fn catch_up(&self) {
        let mut simulation = self.simulation.lock();
        for buffer in &self.buffers {
            let events = std::mem::take(&mut *buffer.0.lock());
            events.into_iter().for_each(|event| match event {
                Event::Used(used) => simulation.access(used),
                Event::Purged(id) => simulation.forget(id),
            });
        }
        let samples_all = self.counts_demand.load(Relaxed);
        self.halvings.store(if samples_all { 0 } else { simulation.halvings }, Relaxed);
        self.has_room.store(!samples_all && simulation.has_room(), Relaxed);
    }

    /// Takes in what the edge has really counted. Call it on a timer, so that old requests fade.
    pub fn count(&self, counters: &Counters, now: Time) {
        let [hits, misses, stale, revalidated, _] = Verdict::ALL.map(|verdict| counters.verdict(verdict));
        let from_memory = (hits + stale).saturating_sub(counters.count(Count::DiskReads));
        self.simulation.lock().count(hits + misses + stale + revalidated, from_memory, now);
    }

    pub fn estimate(&self, counters: &Counters, now: Time) -> Estimate {
        self.catch_up();
        self.count(counters, now);
        let simulation = self.simulation.lock();
        let hit_ratios = simulation.curve();
        let requests = simulation.requests.round() as u64;
        Estimate {
            hit_ratios,
            requests,
            sampled_share: 0.5f64.powi(simulation.halvings as i32),
            growth: simulation.added / simulation.requests.max(1.0),
            age: simulation.began.map(|began| now.since(began)).unwrap_or_default(),
        }
    }

    /// The object's id, if it is in the sample. Errors have a small pool of their own, and are left out.
    #[inline]
    fn sampled(&self, key: Key, meta: &Meta) -> Option<u64> {
        let variant = meta
            .variant
            .as_ref()
            .map_or(0, |variant| variant.values.bits() ^ variant.partition.map_or(0, Key::bits));
        // The half of the key that placement does not use, so that a node's own keys are sampled evenly.
        let id = (u128::from_le_bytes(key.0) >> 64) as u64 ^ variant;
        (is_sampled(id, self.halvings.load(Relaxed)) && !meta.is_error()).then_some(id)
    }

    fn used(&self, id: u64, object: &Object, time: Time) {
        if self.counts_demand.load(Relaxed) {
            object.demand.fetch_update(Relaxed, Relaxed, |hits| hits.checked_add(1)).ok();
            return;
        }
        let terms = &object.meta.terms;
        let is_request = object.meta.status != StatusCode::PARTIAL_CONTENT;
        let fresh = terms.expires.since(terms.received).as_secs().try_into().unwrap_or(u32::MAX);
        let usable = fresh.saturating_add(terms.while_revalidating);
        let weight = object.weight().try_into().unwrap_or(u32::MAX);
        self.push(Event::Used(Use { id, weight, time, fresh, usable, is_request }));
    }

    fn push(&self, event: Event) {
        let mut buffer = self.buffers[thread_slot() % self.buffers.len()].0.lock();
        if buffer.len() < MAX_BUFFERED_PER_THREAD {
            buffer.push(event);
        }
    }
}
