//! A pass checks every file against the ledger, deleting the dead and writing soft purges into the
//! rest. Only after a whole one is the disk's floor raised, which lets marks and journal entries go.

use std::time::{Duration, Instant};

use super::Disk;
use super::deletions::Deletions;
use super::folder::Id;
use crate::purge::journal::Change;

/// Files checked between two writes.
const STEP: usize = 32;
/// A pass is followed by this many times its work in rest, unless this many marks are waiting for the next.
const REST_FACTOR: u32 = 50;
const MANY_MARKS: usize = 20_000;
const LEAST_REST: Duration = Duration::from_millis(500);

pub struct Passes {
    /// Whether one is due even without a purge.
    owed: bool,
    /// The sequence when the current one began, and the last file that it has checked.
    current: Option<(u64, Option<Id>)>,
    work: Duration,
    ended: Instant,
}

impl Passes {
    pub fn new(owed: bool) -> Self {
        Self { owed, current: None, work: Duration::ZERO, ended: Instant::now() }
    }

    /// Does a little, if a pass is under way or due. True if there is more to do.
    pub fn advance(&mut self, disk: &Disk, deletions: &mut Deletions) -> bool {
        let rest = if disk.ledger.marks() > MANY_MARKS { Duration::ZERO } else { self.work * REST_FACTOR };
        let due = (self.owed || disk.journal.has_purges()) && self.ended.elapsed() >= rest.max(LEAST_REST);
        // While part of the folder cannot be listed, no pass can be whole.
        if self.current.is_none() && due && disk.list_all() {
            (self.current, self.work, self.owed) =
                (Some((disk.ledger.sequence(), None)), Duration::ZERO, false);
        }
        let Some((began, last)) = self.current else { return false };
        let (started, names) = (Instant::now(), disk.state.lock().index.after(last, STEP));
        for name in names.iter().filter(|name| name.size > 0) {
            // The same step is tried again later.
            let Ok(file) = disk.open_file(*name, true) else { return false };
            if let Some(opened) = file.and_then(|file| disk.open_alive(*name, file, disk.journal.floor())) {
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
