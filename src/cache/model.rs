//! A seeded model of readers, fetches, an editor and the sweeper, interleaved one step at a time
//! around the real ledger, flight table, `decide` and `judge`. Its origin is careless: it gives every answer a lifetime.

use std::sync::Arc;

use super::decide::{Decision, decide};
use super::judge::{Judgement, judge};
use super::lookup::Miss;
use super::requester::{Requester, Waits};
use super::samples::{NOW, meta, object, purges, request, requester, shareable};
use crate::clock::Time;
use crate::fetch::Purpose;
use crate::flight::{FetchScope, Flights, Permit, SharingNotes, Waiter};
use crate::memory::Budget;
use crate::policy::headers::tags::Tags;
use crate::policy::{Audience, Request};
use crate::purge::{Ledger, PurgeState, Scope, Selection, Selector, What};
use crate::store::{Head, Meta, Object, Stored};

const PAGES: usize = 3;
/// Its tag is only in its body.
const INSPECTED: usize = 1;
/// Its answer includes `INSPECTED` as a fragment.
const TEMPLATE: usize = 2;

/// The headers of a stranger, of one with a tracker, of one with an unknown cookie, and of two who are logged in.
const VISITORS: [&str; 5] = ["", "cookie: _ga=1", "cookie: theme=dark", "cookie: sid=1", "x-api-key: 1"];
const FIRST_PERSONAL: usize = 2;
const FIRST_LOGGED_IN: usize = 3;

struct Reader {
    page: usize,
    /// Position in `VISITORS`.
    visitor: usize,
    /// Its own request, while that is at the origin.
    forwarded: Option<Permit>,
    waits: Waits,
    /// The version whose purge had answered when it arrived.
    at_least: u64,
    waiting: Option<(Waiter, Miss)>,
    /// For a page's reader, the fragment's version whose purge had answered when it arrived.
    fragment_at_least: u64,
}

struct Fetch {
    page: usize,
    permit: Permit,
    stage: Stage,
}

enum Stage {
    Sent,
    /// Its head has been shared, and its tags are not known yet.
    Filling(Arc<Object>),
    Read(Arc<Object>),
    /// Found alive and shared, but not yet in the store.
    Inserting(Arc<Object>),
}

struct World {
    random: fastrand::Rng,
    ledger: Arc<Ledger>,
    flights: Arc<Flights>,
    /// By page, and then by visitor.
    requests: [[Request; VISITORS.len()]; PAGES],
    sharing: SharingNotes,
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
    purges_of_unknown_tags: usize,
    purges_within_a_page: usize,
    own_answers: usize,
    fetches_as_stranger: usize,
    copies_for_cookies: usize,
}

#[test]
fn no_interleaving_gives_an_old_or_a_wrong_answer_or_starves_a_reader() {
    let mut seen = Seen::default();
    for seed in 0..300 {
        // A small bound makes the ledger overflow now and then too.
        let ledger = Arc::new(Ledger::new(if seed % 4 == 0 { 3 } else { 100 }));
        let (versions, purged, stored, readers, fetches, sweep) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        let flights = Flights::new(ledger.clone());
        let requests =
            std::array::from_fn(|page| VISITORS.map(|headers| request(&format!("/{page}"), headers)));
        let mut world = World {
            random,
            ledger,
            flights,
            requests,
            sharing: SharingNotes::default(),
            versions,
            purged,
            stored,
            readers,
            fetches,
            sweep,
            seen,
        };
        (0..600).for_each(|_| world.step(true));
        for _ in 0..10_000 {
            if !world.readers.is_empty() {
                world.step(false);
            }
        }
        assert!(world.readers.is_empty(), "seed {seed}: a reader was never answered");
        seen = world.seen;
    }
    let counts = [
        seen.hits,
        seen.regrouped,
        seen.twice_purged_flights,
        seen.inserts_below_the_floor,
        seen.purges_of_unknown_tags,
        seen.purges_within_a_page,
        seen.own_answers,
        seen.fetches_as_stranger,
        seen.copies_for_cookies,
    ];
    assert!(counts.iter().all(|count| *count > 100), "the model misses a case: {counts:?}");
}

impl World {
    fn step(&mut self, arrivals: bool) {
        let page = self.random.usize(..PAGES);
        let visitor = self.random.usize(..VISITORS.len());
        match self.random.u8(..12) {
            0 | 1 if arrivals => self.arrive(page, visitor),
            2 => self.edit(page),
            3 | 4 => self.sweep(),
            5..=7 if !self.fetches.is_empty() => self.fetch(),
            _ if !self.readers.is_empty() => self.read(),
            _ => {}
        }
    }

    fn arrive(&mut self, page: usize, visitor: usize) {
        let waits = Waits { arrival: self.ledger.sequence(), ..Waits::default() };
        let at_least = self.purged[page];
        let fragment_at_least = self.purged[INSPECTED];
        self.readers.push(Reader {
            page,
            visitor,
            forwarded: None,
            waits,
            at_least,
            waiting: None,
            fragment_at_least,
        });
    }

    fn with_tags(&self, meta: &Meta, tags: &Tags) -> Arc<Object> {
        let head =
            Head::new(meta.head.host(), meta.head.target(), &tags.0, &meta.head.to_map(), &Budget::new(0, 0));
        object(Meta { head, ..meta.clone() })
    }

    fn edit(&mut self, page: usize) {
        self.versions[page] += 1;
        let what = [
            What::Tag(format!("page-{page}")),
            What::Path(format!("/{page}")),
            What::Prefix(format!("/{page}")),
        ];
        let selector = Selector { scope: Scope::Everywhere, what: what[self.random.usize(..3)].clone() };
        let selection = Selection { selectors: vec![selector], soft: false };
        if let (sequence, Some(_)) = self.ledger.apply_or_widen(&selection, |_| "", Time(0)) {
            // A crowded ledger's floor is raised past the fetches in flight.
            self.ledger.forget_through(sequence);
        }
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
            // The page's version stands in `order`.
            Stage::Sent if page == INSPECTED => {
                let order = self.versions[page];
                let purge_state = PurgeState::new(permit.lease);
                let meta = Meta {
                    order,
                    purge_state,
                    ..meta(&self.requests[page][0], 200, "cache-control: max-age=60")
                };
                let filling = self.with_tags(&meta, &Tags(vec![]).with_every());
                permit.publish(shareable(filling.clone()));
                Stage::Filling(filling)
            }
            Stage::Filling(filling) => {
                self.seen.purges_of_unknown_tags += usize::from(self.purged[page] > filling.meta.order);
                let whole =
                    self.with_tags(&filling.meta, &Tags::with_body(b"", &[format!("page-{page}")], &[]));
                if whole.meta.check(&self.ledger).is_err() {
                    return;
                }
                Stage::Inserting(whole)
            }
            Stage::Sent => {
                let order = self.versions[page];
                let purge_state = PurgeState::new(permit.lease);
                Stage::Read(object(Meta {
                    order,
                    purge_state,
                    ..meta(
                        &self.requests[page][0],
                        200,
                        &format!("cache-control: max-age=60\nsurrogate-key: page-{page}"),
                    )
                }))
            }
            Stage::Read(object) => {
                self.seen.twice_purged_flights += usize::from(self.purged[page] >= object.meta.order + 2);
                permit.publish(shareable(object.clone()));
                if object.meta.check(&self.ledger).is_err() {
                    return;
                }
                Stage::Inserting(object)
            }
            Stage::Inserting(object) => {
                self.seen.inserts_below_the_floor +=
                    usize::from(object.meta.purge_state.checked() < self.ledger.floor());
                self.stored[page] = Some(object);
                self.sharing.note_shared(&self.requests[page][0], Audience::Cookie, NOW);
                return;
            }
        };
        self.fetches.push(Fetch { page, permit, stage });
    }

    fn read(&mut self) {
        let mut reader = self.readers.swap_remove(self.random.usize(..self.readers.len()));
        if reader.forwarded.is_some() {
            self.seen.own_answers += 1;
            return self.fetch_as_stranger(reader.page);
        }
        let answer =
            if reader.waiting.is_some() { self.wait(&mut reader) } else { self.look_up(&mut reader) };
        let Some(version) = answer else { return self.readers.push(reader) };
        assert!(reader.visitor < FIRST_LOGGED_IN, "a visitor who is logged in got a stranger's page");
        self.seen.copies_for_cookies += usize::from(reader.visitor >= FIRST_PERSONAL);
        assert!(
            version >= reader.at_least,
            "old answer: version {version} after {} was purged",
            reader.at_least
        );
        // A fragment is asked for once its template is in hand, so it heeds even a purge that came since the page's request.
        if reader.page == TEMPLATE {
            self.seen.purges_within_a_page += usize::from(self.purged[INSPECTED] > reader.fragment_at_least);
            self.arrive(INSPECTED, reader.visitor);
        }
    }

    /// What follows a personal answer that would have been storable.
    fn fetch_as_stranger(&mut self, page: usize) {
        let request = &self.requests[page][0];
        let waits = Waits { arrival: self.ledger.sequence(), ..Waits::default() };
        let stored = Stored::of(self.stored[page].clone());
        let locked = self.flights.lock(request.key);
        let requester = requester(request, &Purpose::Prefetch, &waits);
        if let Decision::Lead(scope, _) =
            decide(&requester, &stored, locked.flights(), purges(&self.ledger), NOW)
        {
            self.fetches.push(Fetch { page, permit: locked.lead(scope), stage: Stage::Sent });
        }
    }

    fn wait(&mut self, reader: &mut Reader) -> Option<u64> {
        let (waiter, miss) = reader.waiting.as_ref()?;
        let requester =
            requester(&self.requests[reader.page][reader.visitor], &Purpose::Visitor, &reader.waits);
        match judge(&requester, miss, &waiter.scope, waiter.result()?, purges(&self.ledger), NOW) {
            Judgement::Take(shared, _) => return Some(shared.meta().order),
            Judgement::Fail(..) | Judgement::TakeError(..) => panic!("no fetch fails here"),
            Judgement::Again(waits) => (reader.waiting, reader.waits) = (None, waits),
        }
        assert_eq!(reader.waits.rounds, 1, "a reader waited in vain twice");
        self.seen.regrouped += 1;
        None
    }

    fn look_up(&mut self, reader: &mut Reader) -> Option<u64> {
        let page = reader.page;
        let request = &self.requests[page][reader.visitor];
        let stored = Stored::of(self.stored[page].clone());
        let locked = self.flights.lock(request.key);
        let sharing = self.sharing.get(request, self.ledger.sequence(), NOW);
        let requester = Requester { sharing, ..requester(request, &Purpose::Visitor, &reader.waits) };
        let decision = decide(&requester, &stored, locked.flights(), purges(&self.ledger), NOW);
        let is_personal = reader.visitor >= FIRST_PERSONAL;
        assert!(
            !(is_personal && matches!(decision, Decision::Lead(..))),
            "a personal answer would be stored"
        );
        match decision {
            Decision::Serve(hit) => {
                self.seen.hits += 1;
                return Some(hit.object.meta.order);
            }
            Decision::Join(index, miss) => {
                assert_eq!(
                    locked.flights()[index].scope.audience,
                    Audience::Stranger,
                    "it would wait for a personal fetch"
                );
                reader.waiting = Some((locked.join(index), miss));
            }
            // Here a leader waits for its own flight like any other reader.
            Decision::Lead(scope, miss) | Decision::LeadAsStranger(scope, miss) => {
                self.seen.fetches_as_stranger += usize::from(is_personal);
                let index = locked.flights().len();
                self.fetches.push(Fetch { page, permit: locked.lead(scope), stage: Stage::Sent });
                reader.waiting = Some((self.flights.lock(request.key).join(index), miss));
            }
            Decision::Own(..) => {
                assert!(is_personal, "a stranger's answer would not be stored");
                reader.forwarded = Some(locked.lead(FetchScope::closed(request.audience, None)));
            }
            Decision::Pass(reason, _) | Decision::Refuse(reason, _) => panic!("a plain GET got {reason:?}"),
        }
        None
    }
}
