//! A pass checks every file against the ledger, deleting the dead and writing soft purges into the
//! rest. Only after a whole one is the disk's floor raised, which lets marks and journal entries go.

use std::fs::File;
use std::time::{Duration, Instant};

use super::Disk;
use super::folder::Id;
use super::keeper::Deletions;
use crate::purge::journal::Change;

/// Files checked between two writes.
const STEP: usize = 32;
/// A pass is followed by this many times its work in rest, or less while marks are piling up.
const REST_FACTOR: u32 = 50;
const CROWDED_REST_FACTOR: u32 = 2;
const LEAST_REST: Duration = Duration::from_millis(500);

pub struct Passes {
    /// False if part of the folder could not be listed, so that no pass can be whole.
    possible: bool,
    /// The sequence when the current one began, and the last file that it has checked.
    current: Option<(u64, Option<Id>)>,
    work: Duration,
    ended: Instant,
}

impl Passes {
    pub fn new(possible: bool) -> Self {
        Self { possible, current: None, work: Duration::ZERO, ended: Instant::now() }
    }

    /// Does a little, if a pass is under way or due. True if there is more to do.
    pub fn advance(&mut self, disk: &Disk, deletions: &mut Deletions) -> bool {
        let rest = self.work * if disk.ledger.is_crowded() { CROWDED_REST_FACTOR } else { REST_FACTOR };
        if self.current.is_none()
            && self.possible
            && disk.journal.has_purges()
            && self.ended.elapsed() >= rest.max(LEAST_REST)
        {
            (self.current, self.work) = (Some((disk.ledger.sequence(), None)), Duration::ZERO);
        }
        let Some((began, last)) = self.current else { return false };
        let (started, names) = (Instant::now(), disk.state.lock().index.after(last, STEP));
        for name in names.iter().filter(|name| name.size > 0) {
            let file = File::options().read(true).write(true).open(disk.folder.path(*name));
            if let Some(opened) = disk.open_alive(*name, file, disk.journal.floor()) {
                disk.or_retire(*name, opened.record_soft_purge());
            }
        }
        self.current = names.last().map(|name| (began, Some(name.id)));
        self.work += started.elapsed();
        if self.current.is_none() {
            if deletions.make_durable(disk) {
                disk.journal.commit_blocking(Change::Floor(began));
            }
            self.ended = Instant::now();
        }
        self.current.is_some()
    }
}
