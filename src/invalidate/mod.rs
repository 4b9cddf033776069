//! The one way in for every purge. When `purge` returns, the purge is in force and on record.

mod history;

use std::sync::Arc;

use self::history::History;
pub use self::history::Record;
use crate::clock::Clock;
use crate::config::Sites;
use crate::observe::{Count, Counters};
use crate::purge::{Ledger, Purge, PurgeError, Selection};

pub struct Invalidator {
    ledger: Arc<Ledger>,
    clock: Clock,
    counters: Arc<Counters>,
    history: History,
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
        Arc::new(Self { ledger, clock, counters, history: History::default() })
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
        let (source, purged) = (order.source.clone(), Some((id, order.understood.clone())));
        self.history.push(Record { time, source, purged, omitted: 0, notes: order.notes.clone() });
        Ok(Receipt { id })
    }

    /// Most senders never retry, so a purge that did not happen must be easy to find.
    pub fn refuse(&self, source: &str, cause: String) {
        tracing::warn!(
            "nothing purged for {source}: {}",
            cause[..cause.floor_char_boundary(500)].escape_debug()
        );
        self.history.push(Record {
            time: self.clock.now(),
            source: source.to_owned(),
            purged: None,
            omitted: 0,
            notes: vec![cause],
        });
    }

    pub fn recent(&self) -> Vec<Record> {
        self.history.recent()
    }
}
