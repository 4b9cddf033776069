//! Files that were retired before their shard was listed, and so before the index knew of them.

use std::collections::BTreeSet;

use super::folder::Id;
use crate::policy::Key;

/// Past this many, a whole shard goes in place of one file.
const MOST: usize = 100_000;

#[derive(Default)]
pub struct Unlisted {
    /// With no order, all of the key's files.
    files: BTreeSet<(Key, Option<u64>)>,
    shards: BTreeSet<usize>,
}

impl Unlisted {
    pub fn add(&mut self, key: Key, order: Option<u64>) {
        if self.files.len() < MOST {
            self.files.insert((key, order));
        } else {
            self.shards.insert(shard_of(key));
        }
    }

    pub fn covers(&self, id: Id) -> bool {
        self.shards.contains(&id.shard())
            || self.files.contains(&(id.key, None))
            || self.files.contains(&(id.key, Some(id.order)))
    }

    pub fn forget(&mut self, shard: usize) {
        self.shards.remove(&shard);
        self.files.retain(|(key, _)| shard_of(*key) != shard);
    }

    pub fn files(&self) -> impl Iterator<Item = (Key, Option<u64>)> {
        self.files.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.shards.is_empty()
    }
}

fn shard_of(key: Key) -> usize {
    Id { key, order: 0 }.shard()
}
