//! Deleting retired files, and knowing when the deletions can be relied on.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::folder::{Id, Name, SHARDS};
use super::{Disk, index};
use crate::policy::Key;

pub struct Deletions {
    unsynced_shards: BTreeSet<usize>,
    /// Files that could not be deleted. While there are any, they may be dead, so the floor stays.
    stuck: Vec<Name>,
}

impl Disk {
    /// Deletes the retired files of `keys` now, ahead of the writer, which may be busy with a large one.
    /// Nothing is synced here, so visitors cannot force a sync for each request.
    pub async fn delete_retired(self: &Arc<Self>, keys: &[Key]) {
        let disk = self.clone();
        let keys = keys.to_vec();
        let is_at_stake = {
            let state = self.state.lock();
            let mut changing =
                state.index.doomed.iter().map(|name| name.id).chain(state.queue.front().map(|(id, _)| *id));
            self.changing.is_locked()
                || keys.iter().any(|key| !self.is_listed(*key))
                || changing.any(|id| keys.contains(&id.key))
        };
        let delete = move || {
            keys.iter().for_each(|key| _ = disk.list(Id { key: *key, order: 0 }.shard()));
            let _turn = disk.changing.lock();
            // They stay on the list, so that the writer notes their shards as unsynced.
            let names: Vec<_> = disk
                .state
                .lock()
                .index
                .doomed
                .iter()
                .filter(|name| keys.contains(&name.id.key))
                .copied()
                .collect();
            names.into_iter().for_each(|name| _ = disk.report(disk.folder.delete(name)));
        };
        if is_at_stake && let Ok(_turn) = self.reads.acquire().await {
            tokio::task::spawn_blocking(delete).await.ok();
        }
    }
}

impl Deletions {
    /// Every shard starts as unsynced, since an earlier run may have deleted files without syncing.
    pub fn new() -> Self {
        Self { unsynced_shards: (0..SHARDS).collect(), stuck: vec![] }
    }

    pub fn carry_out(&mut self, disk: &Disk) {
        let next = || disk.state.lock().index.doomed.pop();
        while let (_turn, Some(name)) = (disk.changing.lock(), next()) {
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
