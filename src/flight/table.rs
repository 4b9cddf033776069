//! The fetches in flight. Every flight lands, since dropping its permit lands it, and a waiter
//! takes its response only if no purge that the waiter must see is newer than its lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use foldhash::HashMap;
use http::StatusCode;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::SetOnce;

use super::Fill;
use crate::observe::{Outcome, Reason};
use crate::policy::{Audience, Key};
use crate::purge::Ledger;
use crate::store::{Meta, Object};

const SHARDS: usize = 64;

type Shard = Mutex<HashMap<Key, SmallVec<[Arc<Flight>; 1]>>>;

pub struct Flights {
    ledger: Arc<Ledger>,
    shards: Box<[Shard]>,
    last_order: AtomicU64,
}

pub struct Flight {
    pub scope: FetchScope,
    /// The ledger's sequence before anything was sent.
    pub lease: u64,
    pub order: u64,
    barred: AtomicBool,
    waiters: AtomicUsize,
    landing: SetOnce<Landing>,
}

/// What a flight is fetching, as far as can be known before its head arrives.
pub struct FetchScope {
    /// Whether others may wait for it.
    pub open: bool,
    pub audience: Audience,
    pub partition: Option<Key>,
    /// The variant, where the URL is known to vary.
    pub group: Option<Key>,
    /// The stale object that it refreshes.
    pub refreshes: Option<Arc<Object>>,
    /// It asks for a range only.
    pub partial: bool,
    /// It asks another node first. A peer's request never waits for it, or two nodes could wait for each other.
    pub forwarded: bool,
}

pub enum Landing {
    Shared {
        shared: Shared,
        origin_status: StatusCode,
        /// The outcome on the node that it came from.
        by_peer: Option<Outcome>,
    },
    /// Each waiter needs an answer of its own.
    Unshareable,
    /// The origin refused the leader's request, and may well serve the others'.
    Refused,
    Failed {
        reason: Reason,
        origin_status: Option<StatusCode>,
    },
    /// Nothing came of it; the waiters start over.
    Abandoned,
}

/// A response that could be stored.
#[derive(Clone)]
pub enum Shared {
    Whole(Arc<Object>),
    Filling(Arc<Meta>, Arc<Fill>),
}

pub enum Joined {
    Leader(Permit),
    Waiter(Waiter),
}

/// The right and duty to fetch.
pub struct Permit {
    flights: Arc<Flights>,
    key: Key,
    flight: Arc<Flight>,
}

/// A waiter's place; dropping it leaves.
pub struct Waiter {
    flight: Arc<Flight>,
    /// How many were waiting before.
    pub position: usize,
}

impl Flights {
    pub fn new(ledger: Arc<Ledger>) -> Arc<Self> {
        // With a disk the sequence leaps at each start, so orders go on rising from run to run.
        let last_order = (ledger.sequence() << 24).into();
        Arc::new(Self { ledger, shards: (0..SHARDS).map(|_| Shard::default()).collect(), last_order })
    }

    /// Joins the newest open flight that `suits`, or starts one.
    pub fn join_or_lead(
        self: &Arc<Self>,
        key: Key,
        scope: FetchScope,
        suits: impl Fn(&Flight) -> bool,
    ) -> Joined {
        let mut shard = self.shard(key).lock();
        let flights = shard.entry(key).or_default();
        let joinable = |flight: &&Arc<Flight>| flight.scope.open && !flight.is_barred() && suits(flight);
        if let Some(flight) = flights.iter().rev().take_while(|_| scope.open).find(joinable) {
            return Joined::Waiter(Waiter {
                position: flight.waiters.fetch_add(1, SeqCst),
                flight: flight.clone(),
            });
        }
        let flight = Arc::new(Flight {
            scope,
            lease: self.ledger.sequence(),
            order: self.last_order.fetch_add(1, SeqCst) + 1,
            barred: false.into(),
            waiters: 0.into(),
            landing: SetOnce::new(),
        });
        flights.push(flight.clone());
        Joined::Leader(Permit { flights: self.clone(), key, flight })
    }

    /// Stops a URL's flights from storing or gaining waiters.
    pub fn bar(&self, key: Key) {
        for flight in self.shard(key).lock().get(&key).into_iter().flatten() {
            flight.barred.store(true, SeqCst);
        }
    }

    pub fn oldest_lease(&self) -> Option<u64> {
        let oldest = |shard: &Shard| shard.lock().values().flatten().map(|flight| flight.lease).min();
        self.shards.iter().filter_map(oldest).min()
    }

    /// How many flights there are, and how many requests wait for their heads.
    pub fn size(&self) -> (usize, usize) {
        let add = |sum: (usize, usize), flight: &Arc<Flight>| (sum.0 + 1, sum.1 + flight.waiters());
        self.shards.iter().fold((0, 0), |sum, shard| shard.lock().values().flatten().fold(sum, add))
    }

    fn shard(&self, key: Key) -> &Shard {
        &self.shards[key.bits() as usize % SHARDS]
    }
}

impl Flight {
    pub fn landing(&self) -> Option<&Landing> {
        self.landing.get()
    }

    /// Whether it may be waited for by a request that arrived at sequence `arrival`. One that has
    /// waited in vain before joins only a flight that it is sure to be allowed to take.
    pub fn is_worth_waiting_for(&self, arrival: u64, waited_before: bool) -> bool {
        !waited_before || self.lease >= arrival
    }

    pub fn is_barred(&self) -> bool {
        self.barred.load(SeqCst)
    }

    pub fn waiters(&self) -> usize {
        self.waiters.load(SeqCst)
    }
}

impl Shared {
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Whole(object) => &object.meta,
            Self::Filling(meta, _) => meta,
        }
    }

    /// Whether its fetch began after every purge that a request must see which arrived at sequence
    /// `arrival`. A flight started after the request always has, so nobody starves.
    pub fn began_after(&self, arrival: u64) -> bool {
        self.meta().purge_state.lease >= arrival
    }

    /// Whether no purge keeps it from such a request. A soft one leaves it stale instead.
    pub fn is_unpurged_for(&self, arrival: u64, ledger: &Ledger) -> bool {
        self.began_after(arrival) || self.meta().check(ledger).is_ok()
    }
}

impl Permit {
    /// Wakes the waiters. Only the first landing counts.
    pub fn land(&self, landing: Landing) {
        self.flight.landing.set(landing).ok();
    }
}

impl std::ops::Deref for Permit {
    type Target = Flight;

    fn deref(&self) -> &Flight {
        &self.flight
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut shard = self.flights.shard(self.key).lock();
        if let Some(flights) = shard.get_mut(&self.key) {
            flights.retain(|flight| !Arc::ptr_eq(flight, &self.flight));
            if flights.is_empty() {
                shard.remove(&self.key);
            }
        }
        drop(shard);
        self.land(Landing::Abandoned);
    }
}

impl Waiter {
    pub async fn landed(&self) -> &Landing {
        self.flight.landing.wait().await
    }
}

impl std::ops::Deref for Waiter {
    type Target = Flight;

    fn deref(&self) -> &Flight {
        &self.flight
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.flight.waiters.fetch_sub(1, SeqCst);
    }
}
