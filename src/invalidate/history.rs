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
}

/// Refusals are kept apart, so that strangers cannot push real purges out of view.
#[derive(Default)]
pub struct History {
    purges: Mutex<VecDeque<Record>>,
    ignored: Mutex<VecDeque<Record>>,
    refusals: Mutex<VecDeque<Record>>,
}

impl History {
    pub fn push(&self, mut record: Record) {
        if let Handled::Purged(_, purge) = &mut record.result {
            for list in [&mut purge.tags, &mut purge.urls, &mut purge.prefixes, &mut purge.hosts] {
                record.omitted += list.len().saturating_sub(MAX_LISTED);
                *list = shortened(list);
            }
        }
        record.notes = shortened(&record.notes);
        let mut records = match record.result {
            Handled::Purged(..) => self.purges.lock(),
            Handled::Ignored => self.ignored.lock(),
            Handled::Refused => self.refusals.lock(),
        };
        records.push_front(record);
        records.truncate(MAX_RECORDS);
    }

    /// Newest first.
    pub fn recent(&self) -> Vec<Record> {
        let mut records: Vec<_> = [&self.purges, &self.refusals, &self.ignored]
            .into_iter()
            .flat_map(|kind| kind.lock().clone())
            .collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.time));
        records
    }
}

fn shortened(texts: &[String]) -> Vec<String> {
    texts.iter().take(MAX_LISTED).map(|text| text[..text.floor_char_boundary(MAX_TEXT)].to_owned()).collect()
}
