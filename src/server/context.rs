//! What all connections share.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::conn::activity::Activity;
use super::conn::idle::{Amount, IdleConnections};
use super::conn::registry::Registry;
use super::relay::Relay;
use crate::clock::Clock;
use crate::memory::Budget;
use crate::net::{Mirrors, descriptors};
use crate::observe::{AccessLog, Counters, Sampler, SlowRequests, SpanQueue, Tail};
use crate::origin::ConfigSnapshot;
use crate::proxy::Proxy;
use crate::tls::Certificates;

const CUTTING_OFF: Duration = Duration::from_millis(200);
/// Enough for those who arrive while room is being made.
const MAX_SPARE_CONNECTIONS: usize = 512;

pub struct ServerContext {
    pub proxy: Arc<Proxy>,
    pub snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    pub mirrors: Arc<Mirrors>,
    pub budget: Arc<Budget>,
    /// Visitors' connections, but for those that rest.
    pub visitors: Arc<Registry<Activity>>,
    /// Has a token for each visitor's connection.
    pub visitor_tokens: TaskTracker,
    pub idle: Arc<IdleConnections>,
    pub counters: Arc<Counters>,
    pub clock: Clock,
    pub access_log: Arc<AccessLog>,
    pub tail: Arc<Tail>,
    pub slow: Arc<SlowRequests>,
    pub sampler: Sampler,
    pub spans: SpanQueue,
    pub certificates: Arc<Certificates>,
    /// Answers `PURGE` and `/.selvedge/` on the public ports.
    pub own_routes: axum::Router,
    pub connections: TaskTracker,
    pub tunnels: TaskTracker,
    /// The way to the process that has taken over. It is set before `is_draining`.
    pub successor: OnceLock<Relay>,
    /// Requests that the successor is answering.
    pub relayed: TaskTracker,
    /// Whether the successor has failed a request, or has been given too many. Clients should then leave at once.
    pub is_relay_strained: AtomicBool,
    pub draining: CancellationToken,
    pub is_draining: AtomicBool,
}

impl ServerContext {
    pub fn visitor_count(&self) -> usize {
        self.visitor_tokens.len()
    }

    /// How many connections visitors may have. It falls as more descriptors go to origins.
    pub fn connection_limit(&self) -> usize {
        let by_descriptors = self.visitor_count() + descriptors::free_for_visitors();
        self.snapshot.load().config.limits.connections.min(by_descriptors)
    }

    /// How many connections there are past the point at which room is made for more.
    pub fn excess_connections(&self) -> usize {
        let limit = self.connection_limit();
        self.visitor_count().saturating_sub(limit - (limit / 8).min(MAX_SPARE_CONNECTIONS))
    }

    pub fn is_short_of_room(&self) -> bool {
        let limit = self.connection_limit();
        !self.budget.has_plenty() || self.visitor_count() >= limit - limit / 8
    }

    /// Stops accepting. No later request is answered from the store: it goes to `successor`, or else to the origin.
    pub fn retire(&self, successor: Option<Relay>) {
        successor.map(|relay| self.successor.set(relay));
        self.is_draining.store(true, SeqCst);
        self.draining.cancel();
        self.idle.wake_all();
    }

    /// Ends visitors' connections while their threads still run. No kernel tells a QUIC client of an exit.
    pub async fn cut_off(&self) {
        self.idle.dismiss(Amount { connections: usize::MAX, bytes: 0 }, true);
        self.visitors.all().iter().filter_map(|visitor| visitor.task()).for_each(|task| task.abort());
        tokio::time::timeout(CUTTING_OFF, self.drained()).await.ok();
    }

    /// Resolves when every connection has finished its requests, and after an upgrade every tunnel too.
    pub async fn drained(&self) {
        self.connections.close();
        self.connections.wait().await;
        if self.successor.get().is_some() {
            self.tunnels.close();
            self.tunnels.wait().await;
        }
    }
}
