//! Deleting retired files, and knowing when the deletions can be relied on.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::folder::{Id, SHARDS};
use super::{CHANGE_TIMEOUT, Disk, index};
use crate::policy::Key;

pub struct Deletions {
    unsynced_shards: BTreeSet<usize>,
}

impl Disk {
    /// Resolves once a crash cannot bring back the retired files of `keys`. It waits for no other key's work, and only
    /// briefly for its own. Nothing is synced here, so visitors cannot force a sync for each request.
    pub async fn delete_retired(self: &Arc<Self>, keys: &[Key]) {
        let is_at_stake = {
            let state = self.state.lock();
            let mut changing = state.undeleted().map(|name| name.id.key).chain(state.publishing);
            // A debt is not settled before these files are gone too.
            !state.is_in_debt
                && (keys.iter().any(|key| !self.is_listed(*key)) || changing.any(|key| keys.contains(&key)))
        };
        if !is_at_stake {
            return;
        }
        let disk = self.clone();
        let keys = keys.to_vec();
        let deleted = self.changes.run(0, self.clock.now() + CHANGE_TIMEOUT, move || disk.delete_now(&keys));
        if deleted.await != Some(true) {
            self.go_into_debt().await;
        }
    }

    /// True if they are all gone. They stay on the writer's list, so that it notes their shards as unsynced.
    fn delete_now(&self, keys: &[Key]) -> bool {
        let unlisted = keys.iter().filter(|key| !self.list(Id { key: **key, order: 0 }.shard())).count();
        let publishing = self.state.lock().publishing;
        if publishing.is_some_and(|key| keys.contains(&key)) {
            // Once it has its name, the writer finds it retired and puts it on the list.
            drop(self.changing.lock());
        }
        let names: Vec<_> =
            self.state.lock().undeleted().filter(|name| keys.contains(&name.id.key)).collect();
        let stuck = names.into_iter().filter(|name| self.report(self.folder.delete(*name)).is_none()).count();
        unlisted + stuck == 0
    }
}

impl Deletions {
    /// Every shard starts as unsynced, since an earlier run may have deleted files without syncing.
    pub fn new() -> Self {
        Self { unsynced_shards: (0..SHARDS).collect() }
    }

    pub fn carry_out(&mut self, disk: &Disk) {
        let next = || {
            let mut state = disk.state.lock();
            state.deleting = if state.is_released { None } else { state.index.doomed.pop() };
            state.deleting
        };
        while let Some(name) = next() {
            self.unsynced_shards.insert(name.id.shard());
            if disk.report(disk.folder.delete(name)).is_none() {
                disk.state.lock().stuck.push(name);
            }
        }
    }

    /// Puts the files that could not be deleted back on the list.
    pub fn try_again(disk: &Disk) {
        let state = &mut *disk.state.lock();
        state.index.doomed.append(&mut state.stuck);
    }

    /// True if no retired file can come back, even after a power cut.
    pub fn make_durable(&mut self, disk: &Disk) -> bool {
        Self::try_again(disk);
        self.carry_out(disk);
        self.unsynced_shards.retain(|shard| disk.report(disk.folder.sync(*shard)).is_none());
        let state = disk.state.lock();
        !state.is_released && state.stuck.is_empty() && self.unsynced_shards.is_empty()
    }

    pub fn stuck_room(disk: &Disk) -> u64 {
        disk.state.lock().stuck.iter().map(|name| index::room(name.size)).sum()
    }
}
