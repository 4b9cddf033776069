//! A quick way to see that recent purges name none of an object's tags. An object with many tags has a Bloom
//! filter of them, so its check costs one test for each purged tag, and not one lookup for each of its own.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use crate::policy::headers::tags;

/// Fewer bytes of tags than this are as quickly looked up one by one.
const MIN_FILTERED: usize = 256;
const PROBES: u64 = 6;
const MAX_RECENT: usize = 4096;

/// The tags that were last purged, in any scope.
#[derive(Default)]
pub struct RecentTags {
    /// Each with its purge's sequence, oldest first.
    hashes: VecDeque<(u64, u64)>,
    /// Tags of purges up to this one may be missing.
    forgotten: u64,
}

/// The length of the filter for `tags`. It gives a tag of eight bytes 24 bits.
pub fn length(tags: &[u8]) -> usize {
    if tags.len() < MIN_FILTERED { 0 } else { tags.len() / 3 }
}

pub fn build(tags: &[u8]) -> Vec<u8> {
    let mut filter = vec![0; length(tags)];
    if !filter.is_empty() {
        tags::each(tags)
            .flat_map(|tag| bits(hash(tag), length(tags)))
            .for_each(|(byte, bit)| filter[byte] |= bit);
    }
    filter
}

impl RecentTags {
    pub fn add(&mut self, sequence: u64, tag: &[u8]) {
        if self.hashes.len() == MAX_RECENT {
            self.forgotten = self.hashes.pop_front().map_or(0, |(sequence, _)| sequence);
        }
        self.hashes.push_back((sequence, hash(tag)));
    }

    /// False only if no purge after the sequence `after` named a tag of the filter.
    pub fn may_name(&self, filter: &[u8], after: u64) -> bool {
        let mut newer = self.hashes.iter().rev().take_while(|(sequence, _)| *sequence > after);
        after < self.forgotten
            || newer.any(|(_, hash)| bits(*hash, filter.len()).all(|(byte, bit)| filter[byte] & bit != 0))
    }
}

fn hash(tag: &[u8]) -> u64 {
    static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(tag)
}

fn bits(hash: u64, length: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..PROBES).map(move |probe| {
        let position = ((hash & 0xffff_ffff) + probe * (hash >> 32)) % (length as u64 * 8);
        ((position / 8) as usize, 1 << (position % 8))
    })
}
