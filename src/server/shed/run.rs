//! The task that makes room. Each round it surveys the clients and drops a few, and then measures again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rank::{self, BRISK, Class, GREEDY, Urgency};
use super::slots::free_slots;
use super::survey::{Kind, Waiting, survey};
use crate::memory::Part;
use crate::memory::peak::EagerPageRelease;
use crate::net::descriptors;
use crate::observe::Count;
use crate::server::ServerContext;
use crate::server::conn::activity::Phase;
use crate::server::conn::idle::Amount;
use crate::store::Store;

/// Rounds are at least this far apart, and take at most a tenth of the time.
const PAUSE: Duration = Duration::from_millis(10);
/// It goes on looking for this long after a shortage, since a reader may stall only after taking its slot.
const WATCH_AFTER_SHORTAGE: Duration = Duration::from_secs(1);
/// How long it waits for newcomers to show themselves stalled, before it turns to those who are not.
const READERS_SHOW: Duration = Duration::from_millis(300);
const SENDERS_SHOW: Duration = Duration::from_millis(1800);
/// How long a dropped client may take to give up its place.
const LEAVING: Duration = Duration::from_millis(40);
/// How long an urgent shortage is met by dropping stalled clients alone, while there are any.
const STALLED_ALONE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Shortages {
    bodies: Shortage,
    uploads: Shortage,
    downloads: Shortage,
    memory: Shortage,
    connections: Shortage,
    /// When a client was last dropped for its place at an origin.
    dropped_for_places: Option<Instant>,
}

/// What one round tells the next of a shortage.
#[derive(Default)]
struct Shortage {
    /// Since when it has gone without anyone stalled to drop.
    unrelieved: Option<Instant>,
    urgent: Option<Instant>,
}

struct Round<'a> {
    server: &'a ServerContext,
    all: Vec<Waiting>,
}

pub async fn make_room(server: Arc<ServerContext>, store: Arc<Store>) {
    loop {
        server.budget.shortage.notified().await;
        let mut last_short = Instant::now();
        let mut shortages = Shortages::default();
        let mut eager_release = None;
        while last_short.elapsed() < WATCH_AFTER_SHORTAGE {
            let started = Instant::now();
            let round = Round { server: &server, all: survey(server.visitors.all()) };
            let lacks_places = round.for_places(&mut shortages.dropped_for_places)
                | round.for_connections(&mut shortages.connections);
            let lacks_memory = round.for_bodies(&store, &mut shortages.bodies)
                | round.for_uploads(&mut shortages.uploads)
                | round.for_downloads(&mut shortages.downloads)
                | round.for_memory(&store, &mut shortages.memory);
            drop(round);
            if lacks_memory {
                eager_release.get_or_insert_with(EagerPageRelease::begin);
            }
            last_short = if lacks_places || lacks_memory { started } else { last_short };
            tokio::time::sleep(PAUSE.max(started.elapsed() * 9)).await;
        }
        for part in [Part::Bodies, Part::Uploads, Part::Connections] {
            server.budget.set_exhausted(part, false);
        }
    }
}

/// Each of these says whether there was a shortage.
impl Round<'_> {
    /// For slots at origins, and for the descriptors that reach them.
    fn for_places(&self, last_dropped: &mut Option<Instant>) -> bool {
        let (victims, is_crowded) = free_slots(&self.all);
        let lacks_descriptors = !descriptors::can_spare_outgoing();
        if last_dropped.is_none_or(|time| time.elapsed() >= LEAVING) {
            let holds =
                |it: &Waiting| it.upload_cap.is_some() || it.slots.iter().any(|slot| slot.cap().is_some());
            let is_out = descriptors::are_all_outgoing_taken();
            let what = "open files";
            let has_dropped = self.drop_all(victims, "slots at the origin")
                || (lacks_descriptors
                    && self.drop_worst(
                        if is_out { Urgency::Urgent } else { Urgency::Ahead },
                        holds,
                        0.0,
                        what,
                    ))
                || (is_out
                    && self.drop_slow(|it| holds(it) && it.company.ahead_at_address >= GREEDY, 0.0, what));
            *last_dropped = has_dropped.then(Instant::now);
        }
        is_crowded || lacks_descriptors
    }

    fn for_bodies(&self, store: &Store, shortage: &mut Shortage) -> bool {
        let budget = &store.budget;
        if !budget.take_wanted(Part::Bodies) && !budget.is_exceeded(Part::Bodies) {
            return false;
        }
        store.settle();
        let holds = |waiting: &Waiting| waiting.holds_bodies;
        // What waits for the disk holds room too, and will give it up by itself.
        let is_writing = store.disk.iter().any(|disk| disk.will_free_memory_soon());
        let is_relieved = self.drop_worst(Urgency::Urgent, holds, 0.0, "memory for bodies") || is_writing;
        // A reader who moves briskly keeps its body, and the newcomer's passes through unstored.
        let is_greedy = |it: &Waiting, pause| {
            let is_large = !it.wait.has_kept_up && it.pinned >= budget.memory() / 32;
            holds(it) && it.wait.since_step >= pause && (is_large || it.company.ahead_at_address >= GREEDY)
        };
        let is_exhausted = has_waited(&mut shortage.unrelieved, is_relieved, READERS_SHOW)
            && !self.drop_slow(|it| is_greedy(it, BRISK), 0.0, "memory for bodies")
            && !self.all.iter().any(|it| is_greedy(it, READERS_SHOW));
        budget.set_exhausted(Part::Bodies, is_exhausted);
        true
    }

    fn for_uploads(&self, shortage: &mut Shortage) -> bool {
        let budget = &self.server.budget;
        let share = self.excess_share(Part::Uploads);
        let is_wanted = budget.take_wanted(Part::Uploads);
        let urgency = shortage.urgency(is_wanted);
        if !is_wanted && share == 0.0 {
            return false;
        }
        let holds = |waiting: &Waiting| waiting.kind == Kind::Upload;
        let is_relieved = self.drop_worst(urgency, holds, share, "memory for uploads");
        budget.set_exhausted(
            Part::Uploads,
            has_waited(&mut shortage.unrelieved, is_relieved || !is_wanted, SENDERS_SHOW),
        );
        true
    }

    fn for_downloads(&self, shortage: &mut Shortage) -> bool {
        let share = self.excess_share(Part::Downloads);
        let is_full = self.server.budget.is_exceeded(Part::Downloads);
        let holds = |waiting: &Waiting| waiting.holds_downloads;
        let what = "memory for downloads";
        let is_wanted = self.server.budget.take_wanted(Part::Downloads);
        let urgency = shortage.urgency(is_full || is_wanted);
        let is_relieved = share == 0.0 || self.drop_worst(urgency, holds, share, what);
        if has_waited(&mut shortage.unrelieved, is_relieved || !is_full, READERS_SHOW) {
            self.drop_slow(holds, share, what);
        }
        share > 0.0
    }

    /// Idle connections go first. Stored objects give way to visitors who move, but not to those who do not.
    fn for_memory(&self, store: &Store, shortage: &mut Shortage) -> bool {
        let budget = &store.budget;
        let share = self.excess_share(Part::Connections);
        let what = "`cache.visitor_memory`";
        let is_full = budget.is_nearly_full();
        let urgency = shortage.urgency(is_full);
        if is_full {
            self.server.snapshot.load().origins.close_unused_connections();
        }
        let wanted = Amount { connections: 0, bytes: budget.excess(Part::Connections) };
        if share > 0.0
            && self.server.idle.dismiss(wanted, is_full)
            && self.server.idle.leaving().bytes >= wanted.bytes
        {
            *shortage = Shortage::default();
            return true;
        }
        let is_relieved = share == 0.0 || self.drop_worst(urgency, |_| true, share, what);
        let has_waited = has_waited(&mut shortage.unrelieved, is_relieved, SENDERS_SHOW);
        let may_be_stalled =
            self.all.iter().filter(|waiting| matches!(waiting.kind, Kind::Response | Kind::Upload));
        // One that has only just been answered is not listed yet.
        let is_none_idle = || {
            !self
                .server
                .visitors
                .all()
                .iter()
                .any(|it| matches!(it.phase(), Phase::Idle(_)) && !it.is_tunnel())
        };
        let may_evict = (has_waited || (is_full && may_be_stalled.count() < GREEDY && is_none_idle()))
            && budget.may_borrow()
            && !self.server.idle.may_yet_free(wanted.bytes);
        let has_evicted = may_evict && store.evict(budget.excess(Part::Connections));
        let is_exhausted = has_waited && is_full && !has_evicted && !self.drop_slow(|_| true, share, what);
        budget.set_exhausted(Part::Connections, is_exhausted);
        share > 0.0
    }

    fn for_connections(&self, shortage: &mut Shortage) -> bool {
        let server = self.server;
        let excess = server.excess_connections();
        if excess == 0 {
            *shortage = Shortage::default();
            return false;
        }
        let count = server.visitor_count();
        let urgency = shortage.urgency(server.connection_limit().saturating_sub(count) <= excess);
        server.idle.dismiss(Amount { connections: excess, bytes: 0 }, false);
        let rest = excess.saturating_sub(server.idle.leaving().connections);
        if rest > 0 {
            let share = rest as f64 / count.max(1) as f64;
            self.drop_worst(urgency, Waiting::is_connection, share, "connections");
        }
        true
    }

    /// Drops the first `share` of those who do not move and hold what is short, or a few if that is more.
    fn drop_worst(&self, urgency: Urgency, holds: impl Fn(&Waiting) -> bool, share: f64, what: &str) -> bool {
        let worst = if urgency == Urgency::Ahead { Class::Stalled } else { Class::Suspect };
        self.drop_first(|it| it.class <= worst && holds(it), share, urgency, what)
    }

    /// How much of what a part holds has to go.
    fn excess_share(&self, part: Part) -> f64 {
        let budget = &self.server.budget;
        let used = if part == Part::Connections { budget.for_visitors() } else { budget.used(part) };
        budget.excess(part) as f64 / used.max(1) as f64
    }

    /// As `drop_worst`, among those who move.
    fn drop_slow(&self, holds: impl Fn(&Waiting) -> bool, share: f64, what: &str) -> bool {
        self.drop_first(
            |waiting| waiting.class == Class::Slow && holds(waiting),
            share,
            Urgency::Urgent,
            what,
        )
    }

    fn drop_first(
        &self,
        may_go: impl Fn(&Waiting) -> bool,
        share: f64,
        urgency: Urgency,
        what: &str,
    ) -> bool {
        let mut victims: Vec<_> = self.all.iter().filter(|waiting| may_go(waiting)).collect();
        let classes: Vec<_> = victims.iter().map(|waiting| waiting.class).collect();
        victims.truncate(rank::how_many_go(&classes, share, urgency));
        // What others have just given up has yet to show in the account.
        let is_relieved = victims.iter().any(|waiting| waiting.is_dropped.get());
        self.drop_all(victims, what) || is_relieved
    }

    fn drop_all(&self, mut victims: Vec<&Waiting>, what: &str) -> bool {
        victims.retain(|waiting| !waiting.is_dropped.get());
        victims.iter().for_each(|waiting| waiting.drop_client());
        if !victims.is_empty() {
            self.server.counters.add(Count::ClientsDropped, victims.len() as u64);
            tracing::warn!("the edge is short of {what}, so it is dropping slow clients");
        }
        !victims.is_empty()
    }
}

impl Shortage {
    /// Call it in each round.
    fn urgency(&mut self, is_urgent: bool) -> Urgency {
        match (is_urgent, has_waited(&mut self.urgent, !is_urgent, STALLED_ALONE)) {
            (false, _) => Urgency::Ahead,
            (true, false) => Urgency::Urgent,
            (true, true) => Urgency::Lasting,
        }
    }
}

/// Whether a shortage has gone unrelieved for `timeout`.
fn has_waited(unrelieved: &mut Option<Instant>, is_relieved: bool, timeout: Duration) -> bool {
    *unrelieved = if is_relieved { None } else { unrelieved.or(Some(Instant::now())) };
    unrelieved.is_some_and(|since| since.elapsed() >= timeout)
}
