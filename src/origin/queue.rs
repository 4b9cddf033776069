//! The requests that wait for a site's slots. They go by their standing, and within one in order of arrival.
//!
//! A slot must never be dropped while the queue is locked, since that calls `Queue::freed`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Standing;
use super::allowance::{Allowance, Sent};
use crate::clock::{Clock, Time};
use crate::net::{Cap, Slot, Wanting, Watcher};

/// Once so many in a row have passed another, the next slot goes to whoever has waited longest. So nobody is starved.
const MAX_PASSES: u32 = 4;

/// A swarm begins as thousands of newcomers, and a real one would wait behind them all. So during a swarm, the newest
/// goes first once more than this many are waiting.
const NEWCOMERS_IN_ORDER: usize = 64;

pub struct Queue {
    fetches: Arc<Cap>,
    /// The part of the slots that requests from busy connections may have.
    bulk: Arc<Cap>,
    clock: Clock,
    /// The time, or 0 if there has been none.
    last_reader: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By `Lane::index`, and within each by ticket.
    lanes: [BTreeMap<u64, Waiter>; 2 * Standing::ALL.len()],
    last_ticket: u64,
    passes_in_a_row: u32,
    allowance: Allowance,
}

/// Requests that have the same claim.
#[derive(Clone, Copy)]
pub struct Lane {
    pub standing: Standing,
    pub is_bulk: bool,
}

struct Waiter {
    admit: oneshot::Sender<Admission>,
    /// Its part of `max_queue`.
    place: Slot,
    _wanting: Wanting,
}

/// Leave to send one request.
pub struct Admission {
    pub slot: Slot,
    pub counted: Option<Counted>,
    /// Whether it has passed a request that came before it.
    pub went_first: bool,
}

/// A request that counts against the allowance until this is dropped.
pub struct Counted {
    queue: Arc<Queue>,
    sent: Sent,
    pub was_page: bool,
}

/// A request in the queue. Dropping it leaves.
pub struct Ticket {
    queue: Arc<Queue>,
    lane: Lane,
    number: u64,
    admitted: oneshot::Receiver<Admission>,
}

impl Lane {
    fn all() -> impl Iterator<Item = Self> {
        Standing::ALL.into_iter().flat_map(|standing| [false, true].map(|is_bulk| Self { standing, is_bulk }))
    }

    fn index(self) -> usize {
        2 * self.standing as usize + usize::from(self.is_bulk)
    }
}

impl Queue {
    /// Nothing else may take from the two caps.
    pub fn new(fetches: Arc<Cap>, bulk: Arc<Cap>, clock: Clock) -> Arc<Self> {
        let queue = Arc::new(Self { fetches, bulk, clock, last_reader: 0.into(), state: Mutex::default() });
        for cap in [&queue.fetches, &queue.bulk] {
            cap.tell(Arc::<Self>::downgrade(&queue));
        }
        queue
    }

    pub fn resize(self: &Arc<Self>, fetches: usize, bulk: usize) {
        let mut state = self.state.lock();
        self.fetches.resize(fetches);
        self.bulk.resize(bulk);
        self.hand_out(&mut state);
    }

    /// A slot that no waiting request can use.
    pub fn try_enter(self: &Arc<Self>, lane: Lane) -> Option<Admission> {
        // Its hits may have been at another node.
        if lane.standing == Standing::Reader {
            self.saw_reader();
        }
        let mut state = self.state.lock();
        self.hand_out(&mut state);
        self.admit(&mut state, lane, u64::MAX)
    }

    pub fn join(self: &Arc<Self>, lane: Lane, place: Slot) -> Ticket {
        let (admit, admitted) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_ticket += 1;
        let number = state.last_ticket;
        state.lanes[lane.index()].insert(number, Waiter { admit, place, _wanting: self.fetches.want() });
        self.hand_out(&mut state);
        Ticket { queue: self.clone(), lane, number, admitted }
    }

    /// Refuses the newest of the requests with the least claim, if that is less than `standing`, and gives its place.
    pub fn displace(&self, standing: Standing) -> Option<Slot> {
        let mut state = self.state.lock();
        let lower = Lane::all().filter(|lane| lane.standing.rank() > standing.rank());
        let newest = lower.filter_map(|lane| Some((lane, *state.lanes[lane.index()].last_key_value()?.0)));
        let (lane, number) = newest.max_by_key(|(lane, number)| (lane.standing.rank(), *number))?;
        state.lanes[lane.index()].remove(&number).map(|waiter| waiter.place)
    }

    /// It is called for a hit, so it takes no lock.
    pub fn saw_reader(&self) {
        self.last_reader.store(self.clock.now().0, Relaxed);
    }

    pub fn allowance(&self) -> Option<usize> {
        self.state.lock().allowance.limit()
    }

    /// Call it on a timer.
    pub fn tick(self: &Arc<Self>) {
        let mut state = self.state.lock();
        self.hand_out(&mut state);
        state.allowance.tick(self.clock.now());
        self.hand_out(&mut state);
    }

    fn hand_out(self: &Arc<Self>, state: &mut State) {
        if self.is_empty() {
            return;
        }
        while self.fetches.free() > 0
            && let Some((lane, number)) = self.next(state)
            && let Some(admission) = self.admit(state, lane, number)
        {
            let is_run_over = !admission.went_first || state.passes_in_a_row == MAX_PASSES;
            state.passes_in_a_row = if is_run_over { 0 } else { state.passes_in_a_row + 1 };
            if let Some(waiter) = state.lanes[lane.index()].remove(&number) {
                // A ticket leaves its lane before its receiver is dropped, so this cannot fail.
                waiter.admit.send(admission).ok();
            }
        }
        if !state.allowance.has_room() && state.firsts().any(|(lane, _)| lane.standing.needs_allowance()) {
            state.allowance.held_back(self.clock.now());
        }
    }

    /// Call it with the state locked. It saves a look at every lane.
    fn is_empty(&self) -> bool {
        self.fetches.waiting() == 0
    }

    fn next(&self, state: &State) -> Option<(Lane, u64)> {
        let able = state.firsts().filter(|(lane, _)| self.may_go(state, *lane));
        if state.passes_in_a_row == MAX_PASSES {
            return able.min_by_key(|(_, number)| *number);
        }
        let (lane, first) = able.min_by_key(|(lane, number)| (lane.standing.rank(), *number))?;
        let waiters = &state.lanes[lane.index()];
        let is_swamped = lane.standing == Standing::Newcomer
            && waiters.len() > NEWCOMERS_IN_ORDER
            && state.allowance.limit().is_some();
        Some((lane, if is_swamped { *waiters.last_key_value()?.0 } else { first }))
    }

    fn may_go(&self, state: &State, lane: Lane) -> bool {
        (!lane.is_bulk || self.bulk.free() > 0)
            && (!lane.standing.needs_allowance() || state.allowance.has_room())
    }

    fn admit(self: &Arc<Self>, state: &mut State, lane: Lane, number: u64) -> Option<Admission> {
        if !self.may_go(state, lane) {
            return None;
        }
        let mut slot = self.fetches.try_take()?;
        if let Some(bulk) = lane.is_bulk.then(|| self.bulk.try_take()).flatten() {
            slot = slot.with(bulk);
        }
        let counted = lane.standing.needs_allowance().then(|| Counted {
            queue: self.clone(),
            sent: state.allowance.sent(self.clock.now()),
            was_page: false,
        });
        // Passing a busy connection's request that has no share left is no matter of standing.
        let went_first = !self.is_empty()
            && state
                .firsts()
                .any(|(other, first)| first < number && (!other.is_bulk || self.bulk.free() > 0));
        Some(Admission { slot, counted, went_first })
    }
}

impl State {
    /// The first ticket of each lane that has any.
    fn firsts(&self) -> impl Iterator<Item = (Lane, u64)> {
        Lane::all().filter_map(|lane| Some((lane, *self.lanes[lane.index()].first_key_value()?.0)))
    }
}

impl Watcher for Queue {
    fn freed(self: Arc<Self>) {
        self.hand_out(&mut self.state.lock());
    }
}

impl Ticket {
    /// `None` if another request has taken its place.
    pub async fn admitted(&mut self) -> Option<Admission> {
        (&mut self.admitted).await.ok()
    }

    /// Moves it to the lane of `standing`, if that goes sooner.
    pub fn raise(&mut self, standing: Standing) {
        let mut state = self.queue.state.lock();
        if let Some(waiter) = state.lanes[self.lane.index()].remove(&self.number) {
            self.lane.standing = self.lane.standing.at_least(standing);
            state.lanes[self.lane.index()].insert(self.number, waiter);
            self.queue.hand_out(&mut state);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.state.lock().lanes[self.lane.index()].remove(&self.number);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        if let seen @ 1.. = self.queue.last_reader.load(Relaxed) {
            state.allowance.saw_reader(Time(seen));
        }
        state.allowance.ended(&self.sent, self.was_page, self.queue.clock.now());
        self.queue.hand_out(&mut state);
    }
}
