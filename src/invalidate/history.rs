//! The most recent purges and refused deliveries, cut to a fixed size.

use std::collections::VecDeque;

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
    purges: Mutex<VecDeque<Record>>,
    ignored: Mutex<VecDeque<Record>>,
    refusals: Mutex<VecDeque<Record>>,
    unauthorised: Mutex<VecDeque<Record>>,
}

impl History {
    pub fn push(&self, mut record: Record) {
        record.notes = shortened(&record.notes);
        let mut records = match record.result {
            Handled::Purged(..) => self.purges.lock(),
            Handled::Ignored => self.ignored.lock(),
            Handled::Refused => self.refusals.lock(),
            Handled::Unauthorised => self.unauthorised.lock(),
        };
        records.push_front(record);
        records.truncate(MAX_RECORDS);
    }

    /// Newest first.
    pub fn recent(&self) -> Vec<Record> {
        let mut records: Vec<_> = [&self.purges, &self.refusals, &self.unauthorised, &self.ignored]
            .into_iter()
            .flat_map(|kind| kind.lock().clone())
            .collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.time));
        records
    }
}

/// A purge cut to what a record holds, and how many selectors are left out.
pub fn abridged(purge: &Purge) -> (Purge, usize) {
    let lists = [&purge.tags, &purge.urls, &purge.prefixes, &purge.hosts];
    let [tags, urls, prefixes, hosts] = lists.map(|list| shortened(list));
    let omitted = lists.iter().map(|list| list.len().saturating_sub(MAX_LISTED)).sum();
    (Purge { tags, urls, prefixes, hosts, site: purge.site.clone(), ..*purge }, omitted)
}

fn shortened(texts: &[String]) -> Vec<String> {
    texts.iter().take(MAX_LISTED).map(|text| text[..text.floor_char_boundary(MAX_TEXT)].to_owned()).collect()
}
