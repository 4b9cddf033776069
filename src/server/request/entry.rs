//! What is counted and logged of a request once its body has been sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use crate::clock::Time;
use crate::observe::{Count, LogLine, Logged, Outcome, SiteCounters};
use crate::policy::Arrival;
use crate::server::ServerContext;

/// A request and its answer, but for the body's size.
pub struct Entry {
    pub logged: Option<Logged>,
    pub arrival: Arrival,
    pub arrived: Time,
    pub started: Instant,
    pub status: StatusCode,
    pub outcome: Outcome,
}

/// An entry that waits for the end of its body.
pub struct Deferred {
    pub entry: Entry,
    pub server: Arc<ServerContext>,
    pub site: Option<Arc<SiteCounters>>,
}

impl Entry {
    #[inline]
    pub fn record(&self, server: &ServerContext, site: Option<&SiteCounters>, bytes: u64, took: Duration) {
        match site {
            Some(site) => site.add(Count::BytesSent, bytes),
            None => server.counters.add(Count::BytesSent, bytes),
        }
        if let Some(request) = &self.logged {
            let Arrival { id, client, https, .. } = self.arrival;
            let outcome = &self.outcome;
            let arrived = server.clock.on_wall(self.arrived);
            let status = self.status;
            let site = site.map(|site| &*site.name);
            let line = LogLine { request, id, arrived, client, https, site, status, outcome, bytes, took };
            server.access_log.record(&line);
            if server.tail.is_watched() {
                server.tail.record(&line);
            }
        }
    }
}
