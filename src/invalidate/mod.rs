//! The one way in for every purge. When `purge` returns, the purge is in force and on record; with a
//! disk, durable; and in a cluster, in the log.

mod edits;
mod handover;
mod history;
mod order;
mod reached;
mod repeats;
mod replica;
mod widening;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio_util::task::TaskTracker;

pub use self::edits::Edit;
use self::edits::Edits;
pub use self::handover::{Handed, Successor, nobody};
use self::history::History;
pub use self::history::{Detail, Handled, Record};
pub use self::order::{BeforeRepeat, Order, Receipt};
use self::reached::Reached;
use self::repeats::Repeats;
pub use self::replica::LogReplica;
use crate::clock::{Clock, Time};
use crate::cluster::{Appended, Cluster};
use crate::config::{Orphans, Sites};
use crate::flight::Flights;
use crate::observe::{Count, Counters};
use crate::origin::ConfigSnapshot;
use crate::policy::Key;
use crate::purge::journal::{Bookmark, Change, Repeat};
use crate::purge::{Purge, PurgeError, Scope, Selection, Selector, What};
use crate::store::Store;

/// The source of a purge that came with the origin's answer to a visitor, who is waiting for it.
pub const FROM_ORIGIN: &str = "origin";
/// The due time of a repeat that waits only for the cluster's log to be there.
const WHEN_LINKED: Time = Time(0);

/// The next process cannot get this process's `notify` reply, so a repeat that waits for one becomes due at once.
fn due_in_next_process(due: Time) -> Time {
    if due == Time::NEVER { WHEN_LINKED } else { due }
}

pub struct Invalidator {
    pub store: Arc<Store>,
    pub flights: Arc<Flights>,
    pub cluster: Option<Arc<Cluster>>,
    clock: Clock,
    counters: Arc<Counters>,
    snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    widened: widening::Record,
    pub history: History,
    pub edits: Edits,
    pub reached: Reached,
    /// In a cluster, how far the log has been applied to the store.
    pub bookmark: Mutex<Bookmark>,
    repeats: Repeats,
    /// More purges missed the log than could be kept, so one of everything waits in their place.
    owes_everything: AtomicBool,
    /// Unsafe requests that are at the origin, whose answers may yet cause a purge.
    pub changes: TaskTracker,
    /// Set once the edge has retired. Every purge holds it for reading until it is durable.
    successor: RwLock<Option<Successor>>,
}

impl Invalidator {
    pub fn new(
        store: Arc<Store>,
        cluster: Option<Arc<Cluster>>,
        clock: Clock,
        counters: Arc<Counters>,
        snapshot: Arc<ArcSwap<ConfigSnapshot>>,
        waiting: Vec<Repeat>,
    ) -> Arc<Self> {
        let (widened, history, repeats, owes_everything, changes, successor) = Default::default();
        let flights = Flights::new(store.ledger.clone());
        let bookmark = store.disk.as_ref().map(|disk| disk.journal.bookmark).unwrap_or_default();
        let this = Self {
            store,
            flights,
            cluster,
            clock,
            counters,
            snapshot,
            widened,
            history,
            edits: Edits::default(),
            reached: Reached::default(),
            bookmark: bookmark.into(),
            repeats,
            owes_everything,
            changes,
            successor,
        };
        for Repeat { id, due, order } in waiting {
            let order = serde_json::from_str(&order).unwrap_or_else(|error| {
                tracing::warn!(
                    "a repeat in the journal cannot be read ({error}), so everything is purged when it is due"
                );
                Order::of_everything("journal", "in place of a repeat that could not be read")
            });
            this.wait(id, due_in_next_process(due), Arc::new(order));
        }
        Arc::new(this)
    }

    /// A purge that cannot be understood is refused on the record.
    pub fn understand(&self, purge: &Purge, sites: &Sites, source: &str) -> Result<Order, PurgeError> {
        let (selection, understood) =
            purge.resolve(sites).inspect_err(|error| self.refuse(source, error.to_string()))?;
        Ok(Order { detail: Detail::of(purge, sites), ..Order::new(source, selection, understood, vec![]) })
    }

    pub async fn purge(
        self: &Arc<Self>,
        purge: &Purge,
        sites: &Sites,
        source: &str,
    ) -> Result<Receipt, PurgeError> {
        self.apply(&self.understand(purge, sites, source)?).await
    }

    pub async fn apply(self: &Arc<Self>, order: &Order) -> Result<Receipt, PurgeError> {
        self.carry_out(order.clone(), vec![]).await
    }

    /// Applies it now, again after each of `delays`, and again when `repeat_held` is given the id `held`.
    pub async fn apply_and_repeat(
        self: &Arc<Self>,
        mut order: Order,
        delays: &[Duration],
        held: Option<u64>,
    ) -> Result<Receipt, PurgeError> {
        let now = self.clock.now();
        let repeat = Arc::new(Order { notes: vec!["a repeat".into()], ..order.clone() });
        let times = delays
            .iter()
            .map(|delay| (fastrand::u64(..), now + *delay))
            .chain(held.map(|id| (id, Time::NEVER)));
        let repeats: Vec<_> = times.map(|(id, due)| self.wait(id, due, repeat.clone())).collect();
        if repeats.iter().any(Option::is_none) {
            tracing::warn!(
                "too many repeats are waiting, so a purge for {} will not be repeated",
                order.source
            );
            order.notes.push("not repeated, since too many repeats are waiting".into());
        }
        self.carry_out(order, repeats.into_iter().flatten().collect()).await
    }

    pub async fn repeat_held(self: &Arc<Self>, held: u64, note: String) {
        for (id, _, order) in self.repeats.take(|id, _| id == held) {
            let order = Order { notes: vec![note.clone()], ..Order::clone(&order) };
            self.carry_out(order, vec![Change::Repeated(id)]).await.ok();
        }
    }

    /// Call it on a timer.
    pub fn start_due_repeats(self: &Arc<Self>) {
        let now = self.clock.now();
        let linked = self.cluster.as_ref().is_none_or(|cluster| cluster.is_linked());
        for (id, due, order) in self.repeats.take(|_, due| due <= now && (linked || due != WHEN_LINKED)) {
            let this = self.clone();
            tokio::spawn(async move {
                this.owes_everything.fetch_and(due != WHEN_LINKED, SeqCst);
                let mut order = Order::clone(&order);
                if let Some(before) = order.before_repeat.take()
                    && due != WHEN_LINKED
                {
                    order.notes.push(before().await);
                }
                this.carry_out(order, vec![Change::Repeated(id)]).await.ok();
                if let Some(cluster) = &this.cluster
                    && due == WHEN_LINKED
                {
                    cluster.unlogged.fetch_sub(1, SeqCst);
                }
            });
        }
    }

    /// Has the origin asked about every copy in `scopes` before that is served again.
    pub async fn doubt(&self, scopes: Vec<Scope>) -> Result<(), String> {
        // Nobody else purges the empty prefix, so no other soft purge shares this mark and hides its time.
        let selectors = scopes.into_iter().map(|scope| Selector { scope, what: What::Prefix(String::new()) });
        let selection = Selection { selectors: selectors.collect(), soft: true };
        // Stale windows count from a soft purge, so one that is this old leaves none open.
        self.apply_on_this_node(&selection, Time(0)).await
    }

    /// It is in force when it returns, and durable when the future resolves.
    pub fn drop_orphans(&self, orphans: Orphans) -> impl Future<Output = Result<(), String>> + use<> {
        let sites = orphans.sites.into_iter().map(Scope::Site);
        let scopes = sites.chain(orphans.hosts.into_iter().map(Scope::Host));
        let selectors = scopes.map(|scope| Selector { scope, what: What::All }).collect();
        self.apply_on_this_node(&Selection { selectors, soft: false }, self.clock.now())
    }

    /// For what the edge decides by itself, which is in no history and no cluster's log.
    fn apply_on_this_node(
        &self,
        selection: &Selection,
        time: Time,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let change = if selection.selectors.is_empty() { None } else { self.put_in_force(selection, time).1 };
        let disk = self.store.disk.clone();
        async move {
            match change.zip(disk) {
                Some((change, disk)) => disk.journal.commit(change).await,
                None => Ok(()),
            }
        }
    }

    /// Drops URLs that a visitor has changed. Anyone can cause this, so it writes no mark in the ledger.
    pub fn forget(&self, site: &str, keys: &[Key]) {
        for key in keys {
            // In this order, a fetch that stores before it is barred is removed.
            self.flights.bar(*key);
            self.store.remove(site, *key, None);
        }
    }

    /// As `forget`, and resolves once their files are deleted, so that a crash cannot bring them back.
    pub async fn forget_durably(&self, site: &str, keys: &[Key]) {
        self.forget(site, keys);
        match (&*self.successor.read().await, &self.store.disk) {
            (Some(successor), _) => {
                _ = successor(Handed::Changed { site: site.into(), keys: keys.into() }).await
            }
            (None, Some(disk)) => disk.delete_retired(keys).await,
            (None, None) => {}
        }
    }

    /// Waits for the purges that are being applied. Every later one goes to `successor`, and the journal is left alone.
    pub async fn retire(&self, successor: Successor) {
        *self.successor.write().await = Some(successor);
    }

    /// Gives the successor the repeats that wait for a time, and with `held` also those that wait for `notify`.
    pub async fn hand_over_repeats(&self, held: bool) {
        let Some(successor) = self.successor.read().await.clone() else { return };
        for (id, due, order) in self.repeats.take(|_, due| held || due != Time::NEVER) {
            let due = self.clock.on_wall(due_in_next_process(due));
            successor(Handed::Repeat { id, due, order: Order::clone(&order) }).await.ok();
        }
    }

    pub async fn hand_over_cookie_names(&self) {
        let bits = self.snapshot.load().origins.cookie_name_bits();
        if let Some(successor) = self.successor.read().await.clone().filter(|_| !bits.is_empty()) {
            successor(Handed::CookieNames(bits)).await.ok();
        }
    }

    /// The successor's side.
    pub async fn take_over(self: &Arc<Self>, handed: Handed) -> Result<Receipt, String> {
        match handed {
            Handed::Purge(order) => {
                return self.apply(&order).await.map_err(|error| match error {
                    PurgeError::Incomplete(why) => why,
                    other => other.to_string(),
                });
            }
            Handed::Changed { site, keys } => self.forget_durably(&site, &keys).await,
            Handed::CookieNames(bits) => self.snapshot.load().origins.inherit_cookie_names(&bits),
            // With a disk, the journal has brought most of them already.
            Handed::Repeat { id, .. } if self.repeats.has(id) => {}
            Handed::Repeat { id, due, order } => {
                let (successor, change) = (self.successor.read().await, self.wait(id, due, Arc::new(order)));
                if let (None, Some(disk), Some(change)) = (&*successor, &self.store.disk, change) {
                    disk.journal.commit(change).await?;
                }
            }
        }
        Ok(Receipt::default())
    }

    /// A task of its own, so that a sender who hangs up cannot leave it half done.
    async fn carry_out(self: &Arc<Self>, order: Order, changes: Vec<Change>) -> Result<Receipt, PurgeError> {
        let this = self.clone();
        let task = tokio::spawn(async move { this.log_or_apply(order, changes).await });
        task.await.unwrap_or_else(|_| Err(PurgeError::Incomplete("the edge is shutting down".into())))
    }

    async fn log_or_apply(&self, mut order: Order, mut changes: Vec<Change>) -> Result<Receipt, PurgeError> {
        let successor = self.successor.read().await;
        if let Some(successor) = &*successor {
            let source = order.source.clone();
            let handed = successor(Handed::Purge(order)).await;
            return handed
                .inspect_err(|why| self.refuse(&source, why.clone()))
                .map_err(PurgeError::Incomplete);
        }
        let before = self.store.ledger.sequence();
        let appended = match &self.cluster {
            Some(cluster) => Some(cluster.append(order.selection.clone(), order.about()).await),
            None => None,
        };
        let (result, id) = match appended.transpose() {
            Ok(Some(Appended { sequence, unconfirmed })) => {
                order.notes.extend(unconfirmed.iter().map(|node| format!("not confirmed by {node}")));
                (Ok(unconfirmed), sequence)
            }
            alone => {
                let result = alone.map(|_| vec![]).map_err(|error| {
                    changes.splice(..0, self.owe_to_log(&order));
                    order.notes.push("applied on this node only, and kept for the others".into());
                    format!("has not reached the others, and will when NATS is back ({error})")
                });
                let (sequence, change) = self.put_in_force(&order.selection, self.clock.now());
                // Before the end of a repeat, so that a crash between the two loses nothing.
                changes.splice(..0, change);
                (result, sequence)
            }
        };
        let widened =
            self.widened.describe(before + 1..=id, &order.selection, &self.snapshot.load().config.sites);
        order.notes.extend(widened.clone());
        let is_for_visitor = order.source == FROM_ORIGIN;
        self.record(id, (order.source, order.event), &order.understood, 0, order.notes, order.detail);
        let saved = match &self.store.disk {
            Some(disk) if is_for_visitor => disk.commit_for_visitor(changes).await,
            Some(disk) => join_all(changes.into_iter().map(|change| disk.journal.commit(change)))
                .await
                .into_iter()
                .collect(),
            None => Ok(()),
        };
        let unconfirmed = saved.inspect_err(|error| tracing::error!("{error}")).and(result);
        Ok(Receipt { id, widened, unconfirmed: unconfirmed.map_err(PurgeError::Incomplete)? })
    }

    /// Most senders never retry, so a purge that missed the log waits for it as a repeat.
    fn owe_to_log(&self, order: &Order) -> Option<Change> {
        let notes = vec!["sent on to the other nodes".into()];
        self.wait(fastrand::u64(..), WHEN_LINKED, Arc::new(Order { notes, ..order.clone() })).or_else(|| {
            (!self.owes_everything.swap(true, SeqCst)).then_some(())?;
            let order = Order::of_everything("cluster", "too many purges missed the cluster's log");
            self.wait(fastrand::u64(..), WHEN_LINKED, Arc::new(order))
        })
    }

    /// Adds a repeat, unless too many are waiting, and returns what the journal needs of it.
    fn wait(&self, id: u64, due: Time, order: Arc<Order>) -> Option<Change> {
        let unlogged = match &self.cluster {
            Some(cluster) if due == WHEN_LINKED => Some(&cluster.unlogged),
            _ => None,
        };
        if let Some(count) = unlogged {
            count.fetch_add(1, SeqCst);
        }
        let beyond_limit = due == WHEN_LINKED && order.source == "cluster";
        if !self.repeats.add(id, due, order.clone(), beyond_limit) {
            if let Some(count) = unlogged {
                count.fetch_sub(1, SeqCst);
            }
            return None;
        }
        let text = || serde_json::json!(*order).to_string();
        Some(Change::Repeat(Repeat {
            id,
            due,
            order: self.store.disk.as_ref().map(|_| text()).unwrap_or_default(),
        }))
    }

    /// Returns its sequence, and what the journal needs of it.
    fn put_in_force(&self, selection: &Selection, time: Time) -> (u64, Option<Change>) {
        let snapshot = self.snapshot.load();
        let site_of = |scope: &_| widening::site_of(scope, &snapshot.config.sites);
        let (sequence, widened) = self.store.ledger.apply_or_widen(selection, site_of, time);
        if let Some(widened) = &widened {
            self.counters.add(Count::PurgesWidened, 1);
            self.widened.note(sequence, widened);
        }
        let selection = widened.as_ref().map_or(selection, |widened| &widened.selection);
        let change =
            |_| Change::Purge { sequence, time, selection: serde_json::json!(selection).to_string() };
        (sequence, self.store.disk.as_ref().map(change))
    }

    fn record(
        &self,
        id: u64,
        (source, event): (String, Option<String>),
        understood: &Purge,
        omitted_before: usize,
        notes: Vec<String>,
        detail: Detail,
    ) {
        self.counters.add(Count::Purges, 1);
        let (purge, omitted) = history::abridged(understood);
        let result = Handled::Purged(id, purge);
        let omitted = omitted.saturating_add(omitted_before);
        self.history.push(Record { time: self.clock.wall(), source, event, result, omitted, notes, detail });
    }

    /// Most senders never retry, so a purge that did not happen must be easy to find.
    pub fn refuse(&self, source: &str, cause: String) {
        self.decline(Handled::Refused, source, None, cause);
    }

    /// Puts on the record why nothing was purged.
    pub fn decline(&self, result: Handled, source: &str, event: Option<String>, cause: String) {
        if !matches!(result, Handled::Ignored) {
            tracing::warn!(
                "nothing purged for {source}: {}",
                cause[..cause.floor_char_boundary(500)].replace(char::is_control, "?")
            );
        }
        let time = self.clock.wall();
        let source = source.to_owned();
        let detail = Detail::default();
        self.history.push(Record { time, source, event, result, omitted: 0, notes: vec![cause], detail });
    }
}
