//! The one way in for every purge. When `purge` returns, the purge is in force and on record.

mod history;
mod repeats;

use std::sync::Arc;

use self::history::History;
pub use self::history::{Handled, Record};
use self::repeats::Repeats;
use crate::clock::Clock;
use crate::config::Sites;
use crate::observe::{Count, Counters};
use crate::purge::{Ledger, Purge, PurgeError, Selection};
use std::time::Duration;

pub struct Invalidator {
    ledger: Arc<Ledger>,
    clock: Clock,
    counters: Arc<Counters>,
    history: History,
    repeats: Repeats,
}

/// A purge that has been understood, and not yet applied.
#[derive(Clone)]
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
    pub fn new(ledger: Arc<Ledger>, clock: Clock, counters: Arc<Counters>) -> Arc<Self> {
        Arc::new(Self { ledger, clock, counters, history: History::default(), repeats: Repeats::default() })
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
        let time = self.clock.now();
        let id = self.ledger.apply(&order.selection, time);
        self.counters.add(Count::Purges, 1);
        let (source, result) = (order.source.clone(), Handled::Purged(id, order.understood.clone()));
        self.history.push(Record { time, source, result, omitted: 0, notes: order.notes.clone() });
        Ok(Receipt { id })
    }

    /// Applies it now, and again after each of `delays`.
    pub async fn apply_and_repeat(
        self: &Arc<Self>,
        mut order: Order,
        delays: &[Duration],
    ) -> Result<Receipt, PurgeError> {
        let (now, repeat) = (
            self.clock.now(),
            Arc::new(Order { notes: vec!["repeated by `repeat_after`".into()], ..order.clone() }),
        );
        if !delays.iter().all(|delay| self.repeats.add(now + *delay, repeat.clone())) {
            tracing::warn!(
                "too many repeats are waiting, so a purge for {} will not be repeated",
                order.source
            );
            order.notes.push("not repeated, since too many repeats are waiting".into());
        }
        self.apply(&order).await
    }

    /// Call it on a timer.
    pub async fn apply_due_repeats(self: &Arc<Self>) {
        for order in self.repeats.take_due(self.clock.now()) {
            self.apply(&order).await.ok();
        }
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
