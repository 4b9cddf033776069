//! Deleting retired files, and knowing when the deletions can be relied on.

use std::collections::BTreeSet;

use super::folder::{Name, SHARDS};
use super::{Disk, index};

pub struct Deletions {
    unsynced_shards: BTreeSet<usize>,
    /// Files that could not be deleted. While there are any, they may be dead, so the floor stays.
    stuck: Vec<Name>,
}

impl Deletions {
    /// Every shard starts as unsynced, since an earlier run may have deleted files without syncing.
    pub fn new() -> Self {
        Self { unsynced_shards: (0..SHARDS).collect(), stuck: vec![] }
    }

    pub fn carry_out(&mut self, disk: &Disk) {
        let doomed = std::mem::take(&mut disk.state.lock().index.doomed);
        for name in doomed {
            self.unsynced_shards.insert(name.id.shard());
            if disk.report(disk.folder.delete(name)).is_none() {
                self.stuck.push(name);
            }
        }
    }

    /// True if no retired file can come back, even after a power cut.
    pub fn make_durable(&mut self, disk: &Disk) -> bool {
        disk.state.lock().index.doomed.append(&mut self.stuck);
        self.carry_out(disk);
        self.unsynced_shards.retain(|shard| disk.report(disk.folder.sync(*shard)).is_none());
        self.stuck.is_empty() && self.unsynced_shards.is_empty()
    }

    pub fn stuck_room(&self) -> u64 {
        self.stuck.iter().map(|name| index::room(name.size)).sum()
    }
}
