//! The most recent purges and refused deliveries, cut to a fixed size.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::clock::Time;
use crate::purge::Purge;

const MAX_RECORDS: usize = 200;
const MAX_LISTED: usize = 50;
const MAX_TEXT: usize = 500;

#[derive(Clone)]
pub struct Record {
    pub time: Time,
    pub source: String,
    /// What a webhook's sender called it.
    pub event: Option<String>,
    pub result: Handled,
    /// How many selectors are left out of `result`.
    pub omitted: usize,
    /// Why nothing, or less than expected, was purged.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub enum Handled {
    /// With its id, and as it was understood.
    Purged(u64, Purge),
    Ignored,
    Refused,
    /// Refused before its sender had shown who it is.
    Unauthorised,
}

/// Each kind is kept apart, so that strangers cannot push real senders' records out of view.
#[derive(Default)]
pub struct History {
    /// Newest first, each with its number among all.
    kinds: [Mutex<VecDeque<(u64, Record)>>; 4],
    count: AtomicU64,
}

impl History {
    pub fn push(&self, mut record: Record) {
        record.notes = shortened(&record.notes);
        let kind = match record.result {
            Handled::Purged(..) => 0,
            Handled::Ignored => 1,
            Handled::Refused => 2,
            Handled::Unauthorised => 3,
        };
        let mut records = self.kinds[kind].lock();
        records.push_front((self.count.fetch_add(1, Relaxed), record));
        records.truncate(MAX_RECORDS);
    }

    /// Newest first, each with its number.
    pub fn recent(&self) -> Vec<(u64, Record)> {
        let mut records: Vec<_> = self.kinds.iter().flat_map(|kind| kind.lock().clone()).collect();
        records.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
        records
    }

    /// A sender's last record, of those that were not ignored.
    pub fn latest_from(&self, source: &str) -> Option<Record> {
        let counts = |record: &Record| record.source == source && !matches!(record.result, Handled::Ignored);
        let latest = self
            .kinds
            .iter()
            .filter_map(|kind| kind.lock().iter().find(|(_, record)| counts(record)).cloned());
        latest.max_by_key(|(number, _)| *number).map(|(_, record)| record)
    }
}

/// A purge cut to what a record holds, and how many selectors are left out.
pub fn abridged(purge: &Purge) -> (Purge, usize) {
    let lists = purge.lists();
    let [tags, urls, prefixes, hosts, links_to] = lists.map(|list| shortened(list));
    let omitted = lists.iter().map(|list| list.len().saturating_sub(MAX_LISTED)).sum();
    (Purge { tags, urls, prefixes, hosts, links_to, site: purge.site.clone(), ..*purge }, omitted)
}

/// A text that is cut ends in an ellipsis, so that nobody takes it for the whole.
fn shortened(texts: &[String]) -> Vec<String> {
    let cut = |text: &String| match text.split_at(text.floor_char_boundary(MAX_TEXT)) {
        (_, "" | "…") => text.clone(),
        (start, _) => format!("{start}…"),
    };
    texts.iter().take(MAX_LISTED).map(cut).collect()
}
