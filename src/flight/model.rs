//! A seeded model of readers, fetches, an editor and the sweeper, interleaved one step at a time
//! around the real ledger and flight table.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::{FetchScope, Flights, Joined, Landing, Permit, Shared, Waiter};
use crate::clock::Time;
use crate::policy::freshness::{FreshnessInfo, Source};
use crate::policy::{Audience, Key};
use crate::purge::{Ledger, PurgeState, Scope, Selection, Selector, What};
use crate::store::{Budget, Content, Head, Meta, Object};

const PAGES: usize = 3;

struct Reader {
    page: usize,
    arrival: u64,
    /// The version whose purge had answered when it arrived.
    at_least: u64,
    rounds: usize,
    waiter: Option<Waiter>,
}

struct Fetch {
    page: usize,
    permit: Permit,
    stage: Stage,
}

enum Stage {
    Sent,
    Read(Arc<Object>),
    /// Found alive and shared, but not yet in the store.
    Inserting(Arc<Object>),
}

struct World {
    random: fastrand::Rng,
    ledger: Arc<Ledger>,
    flights: Arc<Flights>,
    versions: [u64; PAGES],
    purged: [u64; PAGES],
    stored: [Option<Arc<Object>>; PAGES],
    readers: Vec<Reader>,
    fetches: Vec<Fetch>,
    /// The sequence at which the current pass began, and the next page that it will look at.
    sweep: (u64, usize),
    seen: Seen,
}

/// How often the cases that matter came up.
#[derive(Default)]
struct Seen {
    hits: usize,
    regrouped: usize,
    twice_purged_flights: usize,
    inserts_below_the_floor: usize,
}

#[test]
fn no_interleaving_gives_an_old_answer_or_starves_a_reader() {
    let mut seen = Seen::default();
    for seed in 0..300 {
        // A small bound makes the ledger overflow now and then too.
        let ledger = Arc::new(Ledger::new(if seed % 4 == 0 { 3 } else { 100 }));
        let (versions, purged, stored, readers, fetches, sweep) = Default::default();
        let (random, flights) = (fastrand::Rng::with_seed(seed), Flights::new(ledger.clone()));
        let mut world =
            World { random, ledger, flights, versions, purged, stored, readers, fetches, sweep, seen };
        (0..600).for_each(|_| world.step(true));
        for _ in 0..10_000 {
            if !world.readers.is_empty() {
                world.step(false);
            }
        }
        assert!(world.readers.is_empty(), "seed {seed}: a reader was never answered");
        seen = world.seen;
    }
    let counts = [seen.hits, seen.regrouped, seen.twice_purged_flights, seen.inserts_below_the_floor];
    assert!(counts.iter().all(|count| *count > 100), "the model misses a case: {counts:?}");
}

impl World {
    fn step(&mut self, arrivals: bool) {
        let page = self.random.usize(..PAGES);
        match self.random.u8(..12) {
            0 | 1 if arrivals => {
                let (arrival, at_least) = (self.ledger.sequence(), self.purged[page]);
                self.readers.push(Reader { page, arrival, at_least, rounds: 0, waiter: None });
            }
            2 => self.edit(page),
            3 | 4 => self.sweep(),
            5..=7 if !self.fetches.is_empty() => self.fetch(),
            _ if !self.readers.is_empty() => self.read(),
            _ => {}
        }
    }

    fn edit(&mut self, page: usize) {
        self.versions[page] += 1;
        let what = [
            What::Tag(format!("page-{page}")),
            What::Path(format!("/{page}")),
            What::Prefix(format!("/{page}")),
        ];
        let selector = Selector { scope: Scope::Everywhere, what: what[self.random.usize(..3)].clone() };
        self.ledger.apply(&Selection { selectors: vec![selector], soft: false }, Time(0));
        self.purged[page] = self.versions[page];
    }

    fn sweep(&mut self) {
        let (began, page) = self.sweep;
        if page < PAGES {
            self.stored[page].take_if(|object| object.meta.check(&self.ledger).is_err());
            self.sweep.1 += 1;
        } else {
            self.ledger.forget_through(began);
            self.sweep = (self.ledger.sequence(), 0);
        }
    }

    fn fetch(&mut self) {
        let Fetch { page, permit, stage } = self.fetches.swap_remove(self.random.usize(..self.fetches.len()));
        let stage = match stage {
            Stage::Sent => Stage::Read(object(page, self.versions[page], permit.lease)),
            Stage::Read(object) => {
                self.seen.twice_purged_flights += usize::from(self.purged[page] >= object.meta.order + 2);
                permit.land(Landing::Shared {
                    by_peer: None,
                    shared: Shared::Whole(object.clone()),
                    origin_status: StatusCode::OK,
                });
                if object.meta.check(&self.ledger).is_err() {
                    return;
                }
                Stage::Inserting(object)
            }
            Stage::Inserting(object) => {
                self.seen.inserts_below_the_floor +=
                    usize::from(object.meta.purge_state.checked() < self.ledger.floor());
                self.stored[page] = Some(object);
                return;
            }
        };
        self.fetches.push(Fetch { page, permit, stage });
    }

    fn read(&mut self) {
        let mut reader = self.readers.swap_remove(self.random.usize(..self.readers.len()));
        let answer = match reader.waiter.as_ref().map(|waiter| waiter.landing()) {
            Some(None) => None,
            Some(Some(Landing::Shared { shared, .. }))
                if shared.is_unpurged_for(reader.arrival, &self.ledger) =>
            {
                Some(shared.meta().order)
            }
            Some(Some(_)) => {
                (reader.waiter, reader.rounds) = (None, reader.rounds + 1);
                assert_eq!(reader.rounds, 1, "a reader waited in vain twice");
                self.seen.regrouped += 1;
                None
            }
            None => self.look_up(&mut reader),
        };
        match answer {
            Some(version) => assert!(
                version >= reader.at_least,
                "old answer: version {version} after {} was purged",
                reader.at_least
            ),
            None => self.readers.push(reader),
        }
    }

    fn look_up(&mut self, reader: &mut Reader) -> Option<u64> {
        if let Some(object) =
            self.stored[reader.page].as_ref().filter(|object| object.meta.check(&self.ledger).is_ok())
        {
            self.seen.hits += 1;
            return Some(object.meta.order);
        }
        // A leader takes a waiter on its own flight, by boarding again.
        while reader.waiter.is_none() {
            let scope = FetchScope {
                forwarded: false,
                open: true,
                audience: Audience::Anonymous,
                partition: None,
                group: None,
                refreshes: None,
                partial: false,
            };
            let suits =
                |flight: &super::Flight| flight.is_worth_waiting_for(reader.arrival, reader.rounds > 0);
            match self.flights.join_or_lead(Key([reader.page as u8; 16]), scope, suits) {
                Joined::Leader(permit) => {
                    self.fetches.push(Fetch { page: reader.page, permit, stage: Stage::Sent })
                }
                Joined::Waiter(waiter) => reader.waiter = Some(waiter),
            }
        }
        None
    }
}

/// The page's version stands in `order`.
fn object(page: usize, version: u64, lease: u64) -> Arc<Object> {
    let never = Time::NEVER;
    let meta = Meta {
        status: StatusCode::OK,
        head: Head::new(
            "site.test",
            &format!("/{page}"),
            format!("page-{page}\n").as_bytes(),
            &HeaderMap::new(),
            &Budget::new(0),
        ),
        site: "site".into(),
        terms: FreshnessInfo {
            born: Time(0),
            received: Time(0),
            expires: never,
            expires_for_known: never,
            while_revalidating: 0,
            on_error: 0,
            on_outage: 0,
            fetch_millis: 0,
            source: Source::MaxAge,
            shared_with_credentials: false,
            forbids_stale: false,
            immutable: false,
            no_transform: false,
            restricts_clients: false,
        },
        variant: None,
        purge_state: PurgeState::new(lease),
        order: version,
        compressible: false,
        own_etag: false,
        unconfirmed: false,
    };
    Arc::new(Object::new(meta, Content::from_segments(vec![])))
}

#[test]
fn a_fetch_that_panics_releases_its_waiters_and_its_key() {
    let flights = Flights::new(Arc::new(Ledger::new(1)));
    let join_or_lead = || {
        let scope = FetchScope {
            forwarded: false,
            open: true,
            audience: Audience::Anonymous,
            partition: None,
            group: None,
            refreshes: None,
            partial: false,
        };
        flights.join_or_lead(Key([0; 16]), scope, |_| true)
    };
    let (Joined::Leader(permit), Joined::Waiter(waiter)) = (join_or_lead(), join_or_lead()) else {
        panic!("expected a leader and a waiter")
    };
    let fetch = std::thread::spawn(move || {
        let _permit = permit;
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(fetch.join().is_err());
    assert!(matches!(waiter.landing(), Some(Landing::Abandoned)));
    assert!(matches!(join_or_lead(), Joined::Leader(_)));
}
