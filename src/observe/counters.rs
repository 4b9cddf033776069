//! Counters that threads raise without sharing a cache line.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use once_cell::race::OnceBox;

use super::{Forward, Outcome, Reason, Verdict, thread_slot};

/// Upper bounds of the latency histograms, in microseconds.
pub const LATENCY_BOUNDS: [u64; 12] =
    [100, 500, 1_000, 5_000, 10_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000, 30_000_000];

#[derive(Clone, Copy)]
pub enum Count {
    BytesSent,
    Collapsed,
    /// Requests refused because the origin or the queue for it was full.
    Shed,
    OriginFetches,
    OriginErrors,
    OriginRetries,
    BackgroundRefreshes,
    /// Requests that were sent to the origin before one that was already waiting.
    WentFirst,
    /// Hot pages that were fetched again after a purge.
    Refetches,
    Evictions,
    Purges,
    PurgesWidened,
    ObjectsFreed,
    DiskReads,
    DiskWrites,
    DiskWritesSkipped,
    DiskEvictions,
    DiskErrors,
    PeerRequests,
    PeerErrors,
    PeerRequestsServed,
    ConnectionsRefused,
    /// Connections and streams that were ended to make room for others.
    ClientsDropped,
    /// Connections between requests that were asked to close, to make room for others.
    IdleConnectionsClosed,
    /// Sampled requests whose spans the collector has taken, and those whose spans were lost.
    TracesExported,
    TracesDropped,
    LogLinesDropped,
}

const COUNTS: usize = Count::LogLinesDropped as usize + 1;
pub const FORWARDS: [Forward; 7] = [
    Forward::Bypass,
    Forward::Method,
    Forward::UriMiss,
    Forward::VaryMiss,
    Forward::Request,
    Forward::Stale,
    Forward::Partial,
];

/// A figure that also falls.
#[derive(Clone, Copy)]
pub enum Gauge {
    /// Visitors' requests that have no answer yet.
    Waiting,
    /// URLs in memory.
    Objects,
    StoredBytes,
    /// Visitors' connections that have been between requests for a moment.
    IdleConnections,
}

#[derive(Clone, Copy)]
pub enum Latency {
    /// From a request's head to its response's head.
    Response,
    /// From sending to the origin to its response's head.
    Origin,
}

/// Answered requests in four parts that do not overlap. An error is any answer with a 5xx status.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Answers {
    pub hits: u64,
    pub misses: u64,
    pub bypasses: u64,
    pub errors: u64,
}

/// The whole edge's, or one site's.
pub struct Counters {
    /// Each is made on first use, so that a quiet site takes little memory.
    shards: Box<[OnceBox<Shard>]>,
}

#[repr(align(128))]
struct Shard {
    /// For each verdict, the answers that were not errors and those that were.
    verdicts: [[AtomicU64; 2]; Verdict::ALL.len()],
    status_classes: [AtomicU64; 10],
    counts: [AtomicU64; COUNTS],
    gauges: [AtomicI64; 4],
    latencies: [Histogram; 2],
    forwards: [AtomicU64; FORWARDS.len()],
    reasons: [AtomicU64; Reason::ALL.len()],
}

#[derive(Default)]
struct Histogram {
    total_micros: AtomicU64,
    buckets: [AtomicU64; LATENCY_BOUNDS.len() + 1],
}

impl Counters {
    pub fn new(threads: usize) -> Self {
        Self { shards: (0..(threads + 1).next_power_of_two()).map(|_| OnceBox::new()).collect() }
    }

    pub fn add(&self, count: Count, amount: u64) {
        self.shard().counts[count as usize].fetch_add(amount, Relaxed);
    }

    pub fn shift(&self, gauge: Gauge, amount: i64) {
        self.shard().gauges[gauge as usize].fetch_add(amount, Relaxed);
    }

    pub fn answered(&self, outcome: &Outcome, status: StatusCode, took: Duration) {
        let shard = self.shard();
        shard.verdicts[outcome.verdict as usize][usize::from(status.is_server_error())].fetch_add(1, Relaxed);
        shard.status_classes[usize::from(status.as_u16() / 100)].fetch_add(1, Relaxed);
        shard.latencies[Latency::Response as usize].observe(took);
        if let Some(forward) = outcome.forward {
            shard.forwards[forward as usize].fetch_add(1, Relaxed);
        }
        if let Some(reason) = outcome.reason {
            shard.reasons[reason as usize].fetch_add(1, Relaxed);
        }
        if outcome.collapsed {
            self.add(Count::Collapsed, 1);
        }
    }

    pub fn observe(&self, latency: Latency, took: Duration) {
        self.shard().latencies[latency as usize].observe(took);
    }

    pub fn is_unused(&self) -> bool {
        self.shards.iter().all(|shard| shard.get().is_none())
    }

    pub fn count(&self, count: Count) -> u64 {
        self.sum(|shard| &shard.counts[count as usize])
    }

    pub fn verdict(&self, verdict: Verdict) -> u64 {
        self.answers_with(verdict, false) + self.answers_with(verdict, true)
    }

    pub fn answers(&self) -> Answers {
        let [hits, misses, stale, revalidated, bypasses] =
            Verdict::ALL.map(|verdict| self.answers_with(verdict, false));
        let errors = Verdict::ALL.iter().map(|verdict| self.answers_with(*verdict, true)).sum();
        Answers { hits: hits + stale, misses: misses + revalidated, bypasses, errors }
    }

    pub fn gauge(&self, gauge: Gauge) -> u64 {
        let parts = self.shards.iter().filter_map(OnceBox::get);
        // A fall on one thread may be read without the rise on another.
        parts.map(|shard| shard.gauges[gauge as usize].load(Relaxed)).sum::<i64>().try_into().unwrap_or(0)
    }

    pub fn forward(&self, forward: Forward) -> u64 {
        self.sum(|shard| &shard.forwards[forward as usize])
    }

    pub fn reason(&self, reason: Reason) -> u64 {
        self.sum(|shard| &shard.reasons[reason as usize])
    }

    /// Responses whose status starts with `digit`.
    pub fn status_class(&self, digit: usize) -> u64 {
        self.sum(|shard| &shard.status_classes[digit])
    }

    /// The total time, and how many fell in each bucket; the last bucket has no bound.
    pub fn histogram(&self, latency: Latency) -> (Duration, [u64; LATENCY_BOUNDS.len() + 1]) {
        let total = self.sum(|shard| &shard.latencies[latency as usize].total_micros);
        let bucket = |index: usize| self.sum(|shard| &shard.latencies[latency as usize].buckets[index]);
        (Duration::from_micros(total), std::array::from_fn(bucket))
    }

    fn answers_with(&self, verdict: Verdict, is_error: bool) -> u64 {
        self.sum(|shard| &shard.verdicts[verdict as usize][usize::from(is_error)])
    }

    #[inline]
    fn shard(&self) -> &Shard {
        self.shards[thread_slot() & (self.shards.len() - 1)].get_or_init(Shard::new)
    }

    fn sum(&self, counter: impl Fn(&Shard) -> &AtomicU64) -> u64 {
        self.shards.iter().filter_map(OnceBox::get).map(|shard| counter(shard).load(Relaxed)).sum()
    }
}

impl Answers {
    pub fn total(&self) -> u64 {
        self.hits + self.misses + self.bypasses + self.errors
    }
}

impl Shard {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            verdicts: Default::default(),
            status_classes: Default::default(),
            counts: Default::default(),
            gauges: Default::default(),
            latencies: Default::default(),
            forwards: Default::default(),
            reasons: std::array::from_fn(|_| 0.into()),
        })
    }
}

impl Histogram {
    fn observe(&self, took: Duration) {
        let micros = took.as_micros() as u64;
        if micros > 0 {
            self.total_micros.fetch_add(micros, Relaxed);
        }
        self.buckets[LATENCY_BOUNDS.iter().take_while(|bound| micros > **bound).count()]
            .fetch_add(1, Relaxed);
    }
}
