//! The fetches in flight. The request that starts one is its leader, and those that join it are its waiters.
//! Every flight gets a result, since dropping its permit gives it one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::SetOnce;

use super::{FetchResult, Fetched};
use crate::policy::{Audience, Key};
use crate::purge::Ledger;
use crate::store::Object;

const SHARDS: usize = 64;

type Table = HashMap<Key, SmallVec<[Arc<Flight>; 1]>>;
type Shard = Mutex<Table>;

pub struct Flights {
    ledger: Arc<Ledger>,
    shards: Box<[Shard]>,
    last_order: AtomicU64,
}

pub struct Flight {
    pub scope: FetchScope,
    /// The ledger's sequence before anything was sent.
    pub lease: u64,
    /// Larger for a flight that began later.
    pub order: u64,
    barred: AtomicBool,
    waiters: AtomicUsize,
    hurried: SetOnce<()>,
    result: SetOnce<FetchResult>,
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
    /// It gives up when the origin is busy, where a visitor's fetch would queue.
    pub background: bool,
}

/// One key's flights, locked. No flight of the key starts or ends until this is dropped.
pub struct LockedKey<'a> {
    flights: &'a Arc<Flights>,
    key: Key,
    shard: MutexGuard<'a, Table>,
}

/// The leader's hold on its flight. Dropping it ends the flight.
pub struct Permit {
    flights: Arc<Flights>,
    key: Key,
    flight: Arc<Flight>,
}

/// A waiter's place; dropping it leaves.
pub struct Waiter {
    flight: Arc<Flight>,
}

impl FetchScope {
    /// For a fetch of a whole object that nobody may wait for.
    pub fn closed(audience: Audience, partition: Option<Key>) -> Self {
        let group = None;
        let refreshes = None;
        Self {
            open: false,
            audience,
            partition,
            group,
            refreshes,
            partial: false,
            forwarded: false,
            background: false,
        }
    }
}

impl Flights {
    pub fn new(ledger: Arc<Ledger>) -> Arc<Self> {
        // With a disk the sequence leaps at each start, so orders go on rising from run to run.
        let last_order = (ledger.sequence() << 24).into();
        Arc::new(Self { ledger, shards: (0..SHARDS).map(|_| Shard::default()).collect(), last_order })
    }

    /// Orders for copies that come from the last process. Every flight that begins later has a larger one.
    pub fn reserve_orders(&self, count: u64) -> std::ops::Range<u64> {
        let first = self.last_order.fetch_add(count, SeqCst) + 1;
        first..first + count
    }

    pub fn lock(self: &Arc<Self>, key: Key) -> LockedKey<'_> {
        LockedKey { flights: self, key, shard: self.shard(key).lock() }
    }

    /// Stops a URL's flights from storing or gaining waiters.
    pub fn bar(&self, key: Key) {
        for flight in self.shard(key).lock().get(&key).into_iter().flatten() {
            flight.barred.store(true, SeqCst);
        }
    }

    /// As `Flight::hurry`, for those of a URL's flights that others may wait for.
    pub fn hurry(&self, key: Key) {
        let shard = self.shard(key).lock();
        shard
            .get(&key)
            .into_iter()
            .flatten()
            .filter(|flight| flight.scope.open)
            .for_each(|flight| flight.hurry());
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

impl LockedKey<'_> {
    /// Oldest first.
    pub fn flights(&self) -> &[Arc<Flight>] {
        self.shard.get(&self.key).map_or(&[], |flights| flights)
    }

    /// `index` is a position in `flights`.
    pub fn join(self, index: usize) -> Waiter {
        let flight = self.flights()[index].clone();
        flight.waiters.fetch_add(1, SeqCst);
        Waiter { flight }
    }

    pub fn lead(mut self, scope: FetchScope) -> Permit {
        let flight = Arc::new(Flight {
            scope,
            lease: self.flights.ledger.sequence(),
            order: self.flights.last_order.fetch_add(1, SeqCst) + 1,
            barred: false.into(),
            waiters: 0.into(),
            hurried: SetOnce::new(),
            result: SetOnce::new(),
        });
        self.shard.entry(self.key).or_default().push(flight.clone());
        Permit { flights: self.flights.clone(), key: self.key, flight }
    }
}

impl Flight {
    /// It is there once the response's head has arrived, or the fetch has failed.
    pub fn result(&self) -> Option<&FetchResult> {
        self.result.get()
    }

    /// Says that a reader waits for it, whoever leads it.
    pub fn hurry(&self) {
        self.hurried.set(()).ok();
    }

    pub async fn hurried(&self) {
        self.hurried.wait().await;
    }

    pub fn is_barred(&self) -> bool {
        self.barred.load(SeqCst)
    }

    pub fn waiters(&self) -> usize {
        self.waiters.load(SeqCst)
    }
}

impl Permit {
    /// Wakes the waiters. Only the first result counts.
    pub fn publish(&self, result: FetchResult) {
        self.flight.result.set(result).ok();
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
        if self.result().is_none() {
            self.publish(FetchResult::new(Fetched::Abandoned, None));
        }
    }
}

impl Waiter {
    pub async fn wait(&self) -> &FetchResult {
        self.flight.result.wait().await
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

#[test]
fn a_fetch_that_panics_releases_its_waiters_and_its_key() {
    let (flights, key) = (Flights::new(Arc::new(Ledger::new(1))), Key([0; 16]));
    let permit = flights.lock(key).lead(FetchScope::closed(Audience::Stranger, None));
    let waiter = flights.lock(key).join(0);
    let fetch = std::thread::spawn(move || {
        let _permit = permit;
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(fetch.join().is_err());
    assert!(matches!(waiter.result().unwrap().fetched, Fetched::Abandoned));
    assert!(flights.lock(key).flights().is_empty());
}
