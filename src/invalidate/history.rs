//! The most recent purges and refused deliveries, cut to a fixed size.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::config::{Sites, values};
use crate::policy::Host;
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
    pub detail: Detail,
}

/// What a record says of a purge besides its selectors.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// One for each URL of the purge, or none.
    pub urls: Vec<SentUrl>,
    /// How many objects it covered on this node, if they were counted.
    pub matched: Option<usize>,
}

/// A purge drops a URL's scheme and port, and sometimes its host. Without them, the URL cannot be explained.
#[derive(Clone, Serialize, Deserialize)]
pub struct SentUrl {
    pub url: String,
    /// A bare path that was purged on every site has none.
    pub site: Option<String>,
}

impl Detail {
    pub fn of(sent: &Purge, sites: &Sites) -> Self {
        let urls = sent.urls.iter().map(|url| url.trim()).filter(|url| !url.is_empty()).take(MAX_LISTED);
        let site_of = |url: &str| match &sent.site {
            Some(name) => sites.named(name.trim()),
            None if url.starts_with('/') => None,
            None => {
                let authority = url.split('/').nth(if has_scheme(url) { 2 } else { 0 })?;
                let authority = authority.split(['?', '#']).next()?;
                sites.for_host(Host::parse(&values::ascii_host(authority), false)?.name())
            }
        };
        let urls =
            urls.map(|url| SentUrl { url: cut(url), site: site_of(url).map(|site| site.name.to_string()) });
        Self { urls: urls.collect(), matched: None }
    }
}

fn has_scheme(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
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
        self.numbered_latest_from(source).map(|(_, record)| record)
    }

    /// Whether `source`'s last record is of a purge, and is newer than `other`'s last.
    pub fn has_purged_since(&self, source: &str, other: &str) -> bool {
        let others = self.numbered_latest_from(other).map(|(number, _)| number);
        self.numbered_latest_from(source).is_some_and(|(number, record)| {
            matches!(record.result, Handled::Purged(..)) && Some(number) > others
        })
    }

    fn numbered_latest_from(&self, source: &str) -> Option<(u64, Record)> {
        let counts = |record: &Record| record.source == source && !matches!(record.result, Handled::Ignored);
        let latest = self
            .kinds
            .iter()
            .filter_map(|kind| kind.lock().iter().find(|(_, record)| counts(record)).cloned());
        latest.max_by_key(|(number, _)| *number)
    }
}

/// A purge cut to what a record holds, and how many selectors are left out.
pub fn abridged(purge: &Purge) -> (Purge, usize) {
    let lists = purge.lists();
    let [tags, urls, prefixes, hosts, links_to] = lists.map(|list| shortened(list));
    let omitted = lists.iter().map(|list| list.len().saturating_sub(MAX_LISTED)).sum();
    (Purge { tags, urls, prefixes, hosts, links_to, site: purge.site.clone(), ..*purge }, omitted)
}

fn shortened(texts: &[String]) -> Vec<String> {
    texts.iter().take(MAX_LISTED).map(|text| cut(text)).collect()
}

/// A text that is cut ends in an ellipsis, so that nobody takes it for the whole.
fn cut(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(MAX_TEXT)) {
        (_, "" | "…") => text.to_owned(),
        (start, _) => format!("{start}…"),
    }
}
