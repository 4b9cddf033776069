//! What is logged of a request once its body has been sent, or its visitor has left.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;

use crate::clock::Time;
use crate::observe::{Count, LogLine, Logged, Outcome, SLOW_THRESHOLD, SiteCounters, Stopwatch, Timing};
use crate::policy::Arrival;
use crate::server::ServerContext;

/// A request and its answer, but for the body's size and the time that it took.
pub struct Entry {
    pub logged: Logged,
    pub arrival: Arrival,
    pub arrived: Time,
    pub status: StatusCode,
    pub outcome: Outcome,
    /// It is a stream that is meant to last, so its length does not make it slow.
    pub is_stream: bool,
}

/// An entry that waits for the end of its body. It is logged when it is dropped, which the body and each large piece
/// of that put off.
pub struct Deferred {
    pub entry: Option<Entry>,
    pub stopwatch: Arc<Stopwatch>,
    pub server: Arc<ServerContext>,
    pub site: Option<Arc<SiteCounters>>,
    pub sent: AtomicU64,
}

impl Entry {
    pub fn record(
        &self,
        server: &ServerContext,
        site: Option<&SiteCounters>,
        bytes: u64,
        (timing, took): (Timing, Duration),
    ) {
        let Arrival { id, client, https, .. } = self.arrival;
        let line = LogLine {
            request: &self.logged,
            id,
            arrived: server.clock.on_wall(self.arrived),
            client,
            https,
            site: site.map(|site| &*site.name),
            status: self.status,
            outcome: &self.outcome,
            bytes,
            took,
            timing: &timing,
        };
        if self.logged.goes_to_access_log() {
            server.access_log.record(&line);
        }
        if took >= SLOW_THRESHOLD && !self.is_stream {
            server.slow.record(&line, server.clock.now());
        }
        if server.tail.is_watched() {
            server.tail.record(&line);
        }
        if let Some(trace) = self.logged.trace().filter(|trace| trace.onward.is_sampled) {
            server.spans.record(&line, trace);
        }
    }
}

#[inline]
pub fn count_sent(server: &ServerContext, site: Option<&SiteCounters>, bytes: u64) {
    match site {
        Some(site) => site.add(Count::BytesSent, bytes),
        None => server.counters.add(Count::BytesSent, bytes),
    }
}

impl Deferred {
    /// Call it once the body has given all that it will.
    pub fn end_body(&self, sent: u64) {
        count_sent(&self.server, self.site.as_deref(), sent);
        self.sent.store(sent, Relaxed);
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        if let Some(entry) = &self.entry {
            entry.record(&self.server, self.site.as_deref(), *self.sent.get_mut(), self.stopwatch.read());
        }
    }
}
