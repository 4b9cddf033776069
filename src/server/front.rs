//! What all connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Certificates;
use super::activity::Activity;
use super::registry::Registry;
use crate::clock::Clock;
use crate::net::{Mirrors, descriptors};
use crate::observe::{AccessLog, Counters};
use crate::origin::ConfigSnapshot;
use crate::proxy::Proxy;
use crate::store::Budget;

pub struct Front {
    pub proxy: Arc<Proxy>,
    pub snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    pub mirrors: Arc<Mirrors>,
    pub budget: Arc<Budget>,
    /// Visitors' connections.
    pub visitors: Arc<Registry<Activity>>,
    pub counters: Arc<Counters>,
    pub clock: Clock,
    pub access_log: Arc<AccessLog>,
    pub certificates: Arc<Certificates>,
    /// Answers `PURGE` and `/.selvedge/` on the public ports.
    pub own_routes: axum::Router,
    pub connections: TaskTracker,
    pub draining: CancellationToken,
    pub is_draining: AtomicBool,
}

impl Front {
    /// How many connections visitors may have.
    pub fn connection_limit(&self) -> usize {
        self.snapshot.load().config.limits.connections.min(descriptors::plan().visitors)
    }

    /// Stops accepting, and resolves when every connection has finished its requests.
    pub async fn drain(&self) {
        self.is_draining.store(true, SeqCst);
        self.draining.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}
