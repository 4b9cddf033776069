//! The one way in for every purge. When `purge` returns, the purge is in force, on record,
//! and with a disk, durable.

mod history;
mod repeats;

use std::sync::Arc;

use self::history::History;
pub use self::history::{Handled, Record};
use self::repeats::Repeats;
use crate::clock::{Clock, Time};
use crate::config::Sites;
use crate::observe::{Count, Counters};
use crate::purge::journal::{Change, Repeat};
use crate::purge::{Purge, PurgeError, Selection};
use crate::store::Store;
use std::time::Duration;

pub struct Invalidator {
    store: Arc<Store>,
    clock: Clock,
    counters: Arc<Counters>,
    history: History,
    repeats: Repeats,
}

/// A purge that has been understood, and not yet applied. The journal holds repeats in this form.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Order {
    /// Who sent it, for the record.
    pub source: String,
    pub selection: Selection,
    pub understood: Purge,
    pub notes: Vec<String>,
}

pub struct Receipt {
    pub id: u64,
}

impl Invalidator {
    pub fn new(store: Arc<Store>, clock: Clock, counters: Arc<Counters>, waiting: Vec<Repeat>) -> Arc<Self> {
        let repeats = Repeats::default();
        for Repeat { id, due, order } in waiting {
            // What waited for `notify` to answer will never hear from it now.
            let due = if due == Time::NEVER { Time(0) } else { due };
            serde_json::from_str(&order).map(|order| repeats.add(id, due, Arc::new(order))).ok();
        }
        Arc::new(Self { store, clock, counters, history: History::default(), repeats })
    }

    /// A purge that cannot be understood is refused on the record.
    pub fn understand(&self, purge: &Purge, sites: &Sites, source: &str) -> Result<Order, PurgeError> {
        let (selection, understood) =
            purge.resolve(sites).inspect_err(|error| self.refuse(source, error.to_string()))?;
        Ok(Order { source: source.to_owned(), selection, understood, notes: vec![] })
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
        self.carry_out(order, vec![], None).await
    }

    /// Applies it now, again after each of `delays`, and again when `repeat_held` is given the id `held`.
    pub async fn apply_and_repeat(
        self: &Arc<Self>,
        mut order: Order,
        delays: &[Duration],
        held: Option<u64>,
    ) -> Result<Receipt, PurgeError> {
        let (now, repeat) =
            (self.clock.now(), Arc::new(Order { notes: vec!["a repeat".into()], ..order.clone() }));
        let mut repeats: Vec<_> = delays
            .iter()
            .map(|delay| (fastrand::u64(..), now + *delay))
            .chain(held.map(|id| (id, Time::NEVER)))
            .collect();
        let wanted = repeats.len();
        repeats.retain(|(id, due)| self.repeats.add(*id, *due, repeat.clone()));
        if repeats.len() < wanted {
            tracing::warn!(
                "too many repeats are waiting, so a purge for {} will not be repeated",
                order.source
            );
            order.notes.push("not repeated, since too many repeats are waiting".into());
        }
        let to_journal = |(id, due)| Repeat { id, due, order: serde_json::json!(*repeat).to_string() };
        let repeats = self.store.disk.as_ref().map(|_| repeats.into_iter().map(to_journal).collect());
        self.carry_out(&order, repeats.unwrap_or_default(), None).await
    }

    pub async fn repeat_held(self: &Arc<Self>, held: u64, note: String) {
        for (id, order) in self.repeats.take(|id, _| id == held) {
            self.carry_out(&Order { notes: vec![note.clone()], ..Order::clone(&order) }, vec![], Some(id))
                .await
                .ok();
        }
    }

    /// Call it on a timer.
    pub async fn apply_due_repeats(self: &Arc<Self>) {
        let now = self.clock.now();
        let due = self.repeats.take(|_, due| due <= now);
        futures_util::future::join_all(
            due.iter().map(|(id, order)| self.carry_out(order, vec![], Some(*id))),
        )
        .await;
    }

    async fn carry_out(
        self: &Arc<Self>,
        order: &Order,
        repeats: Vec<Repeat>,
        repeated: Option<u64>,
    ) -> Result<Receipt, PurgeError> {
        let time = self.clock.now();
        let sequence = self.store.ledger.apply(&order.selection, time);
        self.counters.add(Count::Purges, 1);
        let (source, result) = (order.source.clone(), Handled::Purged(sequence, order.understood.clone()));
        self.history.push(Record { time, source, result, omitted: 0, notes: order.notes.clone() });
        if let Some(disk) = &self.store.disk {
            let change = Change::Purge {
                sequence,
                time,
                selection: serde_json::json!(order.selection).to_string(),
                repeats,
                repeated,
            };
            disk.journal
                .commit(change)
                .await
                .map_err(PurgeError::Incomplete)
                .inspect_err(|error| tracing::error!("{error}"))?;
        }
        Ok(Receipt { id: sequence })
    }

    /// Most senders never retry, so a purge that did not happen must be easy to find.
    pub fn refuse(&self, source: &str, cause: String) {
        tracing::warn!(
            "nothing purged for {source}: {}",
            cause[..cause.floor_char_boundary(500)].replace(char::is_control, "?")
        );
        self.note(source, Handled::Refused, cause);
    }

    pub fn ignore(&self, source: &str, cause: String) {
        self.note(source, Handled::Ignored, cause);
    }

    fn note(&self, source: &str, result: Handled, cause: String) {
        self.history.push(Record {
            time: self.clock.now(),
            source: source.to_owned(),
            result,
            omitted: 0,
            notes: vec![cause],
        });
    }

    pub fn recent(&self) -> Vec<Record> {
        self.history.recent()
    }
}
