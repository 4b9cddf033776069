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
    /// The purge's sequence and what it selected; absent if nothing was purged.
    pub purged: Option<(u64, Purge)>,
    /// How many selectors are left out of `purged`.
    pub omitted: usize,
    /// Why nothing, or less than expected, was purged.
    pub notes: Vec<String>,
}

/// Refusals are kept apart, so that strangers cannot push real purges out of view.
#[derive(Default)]
pub struct History {
    purges: Mutex<VecDeque<Record>>,
    refusals: Mutex<VecDeque<Record>>,
}

impl History {
    pub fn push(&self, mut record: Record) {
        let lists = record
            .purged
            .iter_mut()
            .flat_map(|(_, p)| [&mut p.tags, &mut p.urls, &mut p.prefixes, &mut p.hosts]);
        for list in lists {
            record.omitted += list.len().saturating_sub(MAX_LISTED);
            *list = shortened(list);
        }
        record.notes = shortened(&record.notes);
        let mut records = if record.purged.is_some() { self.purges.lock() } else { self.refusals.lock() };
        records.push_front(record);
        records.truncate(MAX_RECORDS);
    }

    /// Newest first.
    pub fn recent(&self) -> Vec<Record> {
        let mut records: Vec<_> = self.purges.lock().iter().chain(&*self.refusals.lock()).cloned().collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.time));
        records
    }
}

fn shortened(texts: &[String]) -> Vec<String> {
    texts.iter().take(MAX_LISTED).map(|text| text[..text.floor_char_boundary(MAX_TEXT)].to_owned()).collect()
}
