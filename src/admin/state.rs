//! What every route of the admin API is handed.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use arc_swap::ArcSwap;
use axum::Json;
use axum::extract::State;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::ApiError;
use crate::clock::{Clock, Time};
use crate::cluster::Cluster;
use crate::config::ConfigError;
use crate::cpu::CpuPool;
use crate::flight::Flights;
use crate::invalidate::{Handled, Invalidator};
use crate::observe::{Counters, SlowRequests, Tail, Timeline};
use crate::origin::ConfigSnapshot;
use crate::proxy::Proxy;
use crate::store::Store;

pub struct Admin {
    pub proxy: Arc<Proxy>,
    pub invalidator: Arc<Invalidator>,
    pub snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    pub store: Arc<Store>,
    pub cpu: Arc<CpuPool>,
    pub flights: Arc<Flights>,
    pub cluster: Option<Arc<Cluster>>,
    pub counters: Arc<Counters>,
    pub clock: Clock,
    pub tail: Arc<Tail>,
    pub slow: Arc<SlowRequests>,
    /// Has a token for each visitor's connection.
    pub visitor_tokens: TaskTracker,
    pub ready: AtomicBool,
    /// Cancelled when the edge stops taking requests.
    pub draining: CancellationToken,
    pub started: (Time, Instant),
    /// The whole edge's. Each site's is with its counters.
    pub timeline: Timeline,
    /// Stands in for a host when a site has none.
    pub public_address: Mutex<std::net::SocketAddr>,
    /// Reads the file again and says what it changes. With `true` it also puts it in force. It blocks.
    pub reload: Box<dyn Fn(bool) -> Result<Changes, ConfigError> + Send + Sync>,
    pub unapplied: Arc<Mutex<Option<Unapplied>>>,
}

/// What the last reload did not put in force. Under `--watch`, nobody is there to be told.
pub enum Unapplied {
    /// All of it, because of this mistake.
    Everything(String),
    UntilRestart(Vec<String>),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// Settings that differ, and stay as they are until a restart.
    pub needs_restart: Vec<String>,
    /// Sites and rules whose stored copies no longer answer.
    pub emptied: Vec<String>,
    /// The ports that were opened, and those that were closed, in words.
    pub opened: Vec<String>,
    pub closed: Vec<String>,
}

/// Who sent a request; the server puts it in the request's extensions.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

pub type Shared = State<Arc<Admin>>;
pub type Reply = Result<Json<Value>, ApiError>;

impl Admin {
    /// Brings the histories up to date. Call it on a timer.
    pub fn sample(&self) {
        let snapshot = self.snapshot.load();
        let now = self.clock.now();
        self.timeline.sample(&self.counters, now);
        self.store.sizing.count(&self.counters, now);
        for site in snapshot.config.sites.all.iter().map(|site| snapshot.origins.counters_of(site.id)) {
            site.timeline.sample(&site.own, now);
        }
    }

    /// Puts a refused purge on the record.
    pub(super) fn refused(&self, source: &str, error: ApiError) -> ApiError {
        let is_known = matches!(error.status.as_u16(), 400 | 503);
        let result = if is_known { Handled::Refused } else { Handled::Unauthorised };
        self.invalidator.decline(result, source, None, error.message.clone());
        error
    }
}
