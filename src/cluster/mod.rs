//! A fleet of edges: one log of purges that all apply in order, and a placement that gives each key an owner.
//!
//! A copy may move between nodes under one rule. The asker takes its own lease, and then reads how far
//! it has begun to apply the log. The owner answers only once it has finished applying that much. So
//! every purge is either known to the owner, or newer than the asker's lease.

mod append;
mod follow;
mod link;
mod members;
pub mod messages;
pub mod peer;
mod placement;
mod reader;
mod roster;
mod session;
mod signer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use arc_swap::{ArcSwap, ArcSwapOption};
use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot, watch};

pub use self::append::Appended;
pub use self::follow::{Logged, Replica};
use self::link::Link;
pub use self::members::{Member, Members};
use self::messages::{Card, Position, Subjects};
use self::peer::{Dialer, Peer};
pub use self::signer::Signer;
use crate::clock::{Clock, Time};
use crate::config;
use crate::policy::{Key, KeyBuilder};
use crate::purge::Confirmation;
use crate::store::RecentKeys;

/// An owner turns requests away only when it has this many times the fleet's mean load.
const LOAD_FACTOR: f64 = 1.25;
/// `hot_after` counts the requests within this time.
const HOT_WINDOW_SECONDS: u64 = 10;

pub struct Cluster {
    pub settings: config::Cluster,
    pub members: ArcSwap<Members>,
    pub dialer: Arc<Dialer>,
    /// Purges that are in force here, and have yet to reach the log.
    pub unlogged: AtomicUsize,
    /// Why it is not up to date.
    pub fault: Mutex<Option<String>>,
    /// The newest sequence that the stream is known to have.
    pub newest: AtomicU64,
    /// Where the peer port is bound.
    bound: SocketAddr,
    instance: u64,
    subjects: Subjects,
    clock: Clock,
    started: (Time, Instant),
    link: ArcSwapOption<Link>,
    /// Raised before an entry is applied,
    begun: Mutex<Position>,
    /// and this after.
    applied: watch::Sender<Position>,
    /// Until this time, it counts as up to date.
    confirmed_until: AtomicU64,
    has_caught_up: AtomicBool,
    draining: AtomicBool,
    /// Our own entries on their way through the log.
    awaited: Mutex<HashMap<u64, oneshot::Sender<Applied>>>,
    /// Woken by every status and every change of members.
    news: Notify,
    load: AtomicUsize,
    /// Recent requests for other nodes' keys.
    hot_keys: RecentKeys,
}

/// One of our own entries, back from the log.
struct Applied {
    /// In our ledger.
    sequence: u64,
    position: Position,
    /// Whoever joins later starts after it.
    members: Arc<Members>,
}

/// A peer's request in hand.
pub struct PeerLoad(Arc<Cluster>);

impl Cluster {
    pub fn new(
        settings: config::Cluster,
        bound: SocketAddr,
        threads: usize,
        clock: Clock,
    ) -> std::io::Result<Arc<Self>> {
        let tls = settings.tls.as_ref();
        let dialer = Dialer {
            signer: Signer::new(&settings),
            tls: Arc::new(crate::net::client_tls(tls.map_or(&[], |tls| &tls.ca))?),
            tls_name: tls.and_then(|tls| tls.name.clone()),
            timeout: settings.peer_timeout,
            threads,
        };
        Ok(Arc::new(Self {
            subjects: Subjects::new(&settings.name),
            members: ArcSwap::from_pointee(Members::new(vec![], settings.placement)),
            settings,
            dialer: Arc::new(dialer),
            unlogged: 0.into(),
            fault: Some("it has not reached NATS yet".into()).into(),
            newest: 0.into(),
            bound,
            instance: fastrand::u64(..),
            started: (clock.now(), Instant::now()),
            clock,
            link: None.into(),
            begun: Default::default(),
            applied: Default::default(),
            confirmed_until: 0.into(),
            has_caught_up: false.into(),
            draining: false.into(),
            awaited: Default::default(),
            news: Notify::new(),
            load: 0.into(),
            hot_keys: RecentKeys::new(1 << 16, HOT_WINDOW_SECONDS),
        }))
    }

    /// Whether it has lately confirmed that it has applied the whole log.
    pub fn is_current(&self) -> bool {
        self.clock.now().0 < self.confirmed_until.load(SeqCst)
    }

    pub fn position(&self) -> Position {
        *self.applied.borrow()
    }

    #[inline]
    pub fn confirmation(&self) -> Confirmation {
        Confirmation {
            until: Time(self.confirmed_until.load(SeqCst)),
            max_age: self.settings.unconfirmed_max_age,
            // Copies on disk from an earlier run may have been purged while this node was down.
            fetched_since: if self.has_caught_up.load(SeqCst) { Time(0) } else { self.started.0 },
        }
    }

    /// What a peer must have applied for its copies to be as good as our own fetch. Read it after
    /// taking the lease. `None` if no peer can be.
    pub fn requirement(&self) -> Option<Position> {
        (self.unlogged.load(SeqCst) == 0 && self.is_current()).then(|| *self.begun.lock())
    }

    /// The nodes to try before the origin.
    pub fn peers_for(&self, key: Key) -> SmallVec<[Arc<Peer>; 2]> {
        let members = self.members.load();
        let choices = members.choices(key, |member| self.can_ask(member));
        choices
            .into_iter()
            .take_while(|member| !self.is_self(member))
            .filter_map(|member| member.peer.clone())
            .collect()
    }

    pub fn owner_of(&self, key: Key) -> Option<String> {
        self.members
            .load()
            .choices(key, |member| self.can_ask(member))
            .first()
            .map(|member| member.node.clone())
    }

    /// The node that had the key before this one came, while that is recent.
    pub fn previous_owner(&self, key: Key) -> Option<Arc<Peer>> {
        let members = (self.started.1.elapsed() < self.settings.handover).then(|| self.members.load())?;
        let choices = members.choices(key, |member| self.can_ask(member));
        let [first, second] = choices[..] else { return None };
        if self.is_self(first) { second.peer.clone() } else { None }
    }

    /// Counts requests for another node's key, and says whether it deserves a copy here.
    pub fn is_hot(&self, key: Key, requests: usize) -> bool {
        self.hot_keys.add(key.bits(), requests.try_into().unwrap_or(u8::MAX), self.clock.now())
            >= self.settings.hot_after
    }

    /// Takes a peer's request once `required` has been applied, unless we are behind, leaving or overloaded.
    pub async fn admit(self: &Arc<Self>, required: Position) -> Option<PeerLoad> {
        let load = self.load.fetch_add(1, SeqCst);
        let counted = PeerLoad(self.clone());
        let mean = || {
            let members = self.members.load();
            let others = members.all.iter().filter(|member| !self.is_self(member) && !member.is_silent());
            let (count, sum) = others.fold((1.0, load as f64), |(count, sum), member| {
                (count + 1.0, sum + member.report.lock().load as f64)
            });
            sum / count
        };
        let overloaded = load >= self.settings.spill_above && load as f64 > LOAD_FACTOR * mean();
        (self.is_serving() && !overloaded && self.position().stream == required.stream).then_some(())?;
        let mut applied = self.applied.subscribe();
        let caught_up = applied.wait_for(|applied| applied.has_reached(required));
        tokio::time::timeout(self.settings.peer_timeout / 4, caught_up).await.ok()?.ok().map(|_| counted)
    }

    /// The same on every node, so that a request that comes back to any of them is known as a loop.
    pub fn loop_id(&self) -> String {
        let mut key = KeyBuilder::default();
        // Origins see it, so it is made of nothing secret.
        key.part(&self.settings.name).parts(self.settings.nats.servers.iter().map(|server| &server.address));
        format!("{:016x}", key.finish().bits())
    }

    pub fn is_self(&self, member: &Member) -> bool {
        member.card.instance == self.instance
    }

    pub fn disagrees_with(&self, card: &Card) -> bool {
        card.placement != self.settings.placement.name()
    }

    fn can_ask(&self, member: &Member) -> bool {
        self.is_self(member) || member.state() == "up"
    }

    fn is_serving(&self) -> bool {
        self.is_current() && !self.draining.load(SeqCst)
    }
}

impl Drop for PeerLoad {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, SeqCst);
    }
}
