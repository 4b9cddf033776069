//! Letting go of the folder without waiting for the writer, and what is then left for the next process to do.

use std::sync::Arc;
use std::time::Duration;

use super::Disk;
use super::folder::Id;
use crate::policy::Key;
use crate::purge::journal::Change;
use crate::store::Object;

/// How long the disk has to show that it works.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Any more are like those that a crash leaves: evicted, replaced or purged, and never one that a visitor has changed.
const MOST_LEFTOVERS: usize = 50_000;

/// A file that is retired and not yet deleted. With no order, it stands for all of its key's.
pub type Leftover = (Key, Option<u64>);

impl Disk {
    /// Nobody accepts during `release`, so an upgrade first asks whether all that it waits for is moving.
    pub async fn is_responding(self: &Arc<Self>) -> bool {
        let deadline = self.clock.now() + PROBE_TIMEOUT;
        let disk = self.clone();
        self.changes.run(0, deadline, move || drop(disk.changing.lock())).await.is_some()
            && self.changes.until(deadline, self.journal.commit(Change::Nothing)).await.is_some()
    }

    /// Once this returns, no file gets a name, the journal is closed and another process may open the folder. It blocks,
    /// though only for the journal, and for a rename or a note that is under way.
    pub(super) fn release(&self) {
        let _turn = self.changing.lock();
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_released, true) {
            return;
        }
        state.stopping = true;
        drop(state);
        self.work.notify_one();
        self.journal.commit_blocking(Change::Close);
        self.folder.unlock();
    }

    /// For a change that must not reach a folder that is another process's.
    pub(super) fn unless_released<T>(&self, change: impl FnOnce() -> T) -> Option<T> {
        let _turn = self.changing.lock();
        let is_released = self.state.lock().is_released;
        (!is_released).then(change)
    }

    pub fn leftovers(&self) -> Vec<Leftover> {
        let state = self.state.lock();
        let listed = state.undeleted().map(|name| (name.id.key, Some(name.id.order)));
        state.unlisted.files().chain(listed).take(MOST_LEFTOVERS).collect()
    }

    /// The next process's side. Call it before the writer starts and anything is read.
    pub fn retire_leftovers(&self, leftovers: &[Leftover]) {
        let mut state = self.state.lock();
        leftovers.iter().for_each(|(key, order)| state.unlisted.add(*key, *order));
    }

    /// Empties the queue of a folder that has been released, and gives what in it has not been retired.
    pub(in crate::store) fn take_unwritten(&self) -> Vec<(Key, Arc<Object>)> {
        let mut state = self.state.lock();
        let queue = std::mem::take(&mut state.queue);
        state.queued_bytes = 0;
        let wanted = queue.into_iter().filter(|queued| state.index.contains(queued.id));
        wanted.map(|queued| (queued.id.key, queued.object)).collect()
    }

    /// False unless it is known to have no file.
    pub(in crate::store) fn lacks(&self, key: Key, order: u64) -> bool {
        let is_its_file = |id: Id, size: u32| id.order == order && size > 0;
        self.is_listed(key)
            && !self.state.lock().index.of_key(key).any(|name| is_its_file(name.id, name.size))
    }
}
