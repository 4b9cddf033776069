//! Which files there are, and which should go next. It does no I/O.
//!
//! A new file is on probation, and eviction takes from those first while they hold more than a tenth
//! of the room. One that has been read moves on to the main queue instead. So a scan, whose files are
//! never read again, only displaces its own kind.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use super::folder::{Id, Name};
use crate::policy::Key;

/// What a file takes up is counted in blocks of this size, with its directory entry.
const BLOCK: u64 = 4096;
const DIRECTORY_ENTRY: u64 = 128;

#[derive(Default)]
pub struct Index {
    entries: BTreeMap<Id, Entry>,
    /// These may still name files that have gone, which are passed over.
    probation: VecDeque<Id>,
    main: VecDeque<Id>,
    bytes: u64,
    probation_bytes: u64,
    /// Files that are out of the index and not yet deleted.
    pub doomed: Vec<Name>,
}

struct Entry {
    variant: u32,
    size: u32,
    queue: Queue,
    read: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    /// Waiting to be written.
    Promised,
    Probation,
    Main,
}

impl Index {
    /// How many files there are, and the room that they take.
    pub fn size(&self) -> (usize, u64) {
        (self.entries.len(), self.bytes)
    }

    /// Notes a file that is yet to be written, so that it can be retired before it exists.
    pub fn promise(&mut self, id: Id, variant: u32) {
        self.entries.insert(id, Entry { variant, size: 0, queue: Queue::Promised, read: false });
    }

    pub fn add(&mut self, name: Name) {
        self.entries.insert(
            name.id,
            Entry { variant: name.variant, size: name.size, queue: Queue::Probation, read: false },
        );
        self.bytes += room(name.size);
        self.probation_bytes += room(name.size);
        self.probation.push_back(name.id);
        if self.probation.len() + self.main.len() > self.entries.len() * 3 / 2 + 1024 {
            for queue in [&mut self.probation, &mut self.main] {
                queue.retain(|id| self.entries.contains_key(id));
                queue.shrink_to_fit();
            }
        }
    }

    pub fn contains(&self, id: Id) -> bool {
        self.entries.contains_key(&id)
    }

    /// A key's files, written or promised, newest first.
    pub fn of_key(&self, key: Key) -> impl Iterator<Item = Name> {
        self.entries.range(Id { key, order: 0 }..=Id { key, order: u64::MAX }).rev().map(name)
    }

    /// The next files in a fixed order.
    pub fn after(&self, id: Option<Id>, count: usize) -> Vec<Name> {
        self.entries
            .range((id.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .take(count)
            .map(name)
            .collect()
    }

    pub fn mark_read(&mut self, id: Id) {
        self.entries.entry(id).and_modify(|entry| entry.read = true);
    }

    pub fn retire(&mut self, id: Id) {
        let Some(entry) = self.entries.remove(&id).filter(|entry| entry.queue != Queue::Promised) else {
            return;
        };
        self.bytes -= room(entry.size);
        self.probation_bytes -= if entry.queue == Queue::Probation { room(entry.size) } else { 0 };
        self.doomed.push(name((&id, &entry)));
    }

    /// Retires files until one of `size` fits, and returns how many. A file whose object is `in_memory`
    /// counts as read, since its readers never come here.
    pub fn make_room(&mut self, size: u32, capacity: u64, in_memory: impl Fn(Key) -> bool) -> u64 {
        let mut evicted = 0;
        let mut reprieves = self.entries.len();
        while self.bytes + room(size) > capacity {
            let on_probation = self.probation_bytes > capacity / 10 || self.main.is_empty();
            let Some(id) = (if on_probation { self.probation.pop_front() } else { self.main.pop_front() })
            else {
                break;
            };
            let queue = if on_probation { Queue::Probation } else { Queue::Main };
            let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.queue == queue) else {
                continue;
            };
            if reprieves > 0 && (std::mem::take(&mut entry.read) || in_memory(id.key)) {
                reprieves -= 1;
                self.probation_bytes -= if on_probation { room(entry.size) } else { 0 };
                entry.queue = Queue::Main;
                self.main.push_back(id);
            } else {
                self.retire(id);
                evicted += 1;
            }
        }
        evicted
    }
}

pub fn room(size: u32) -> u64 {
    if size == 0 { 0 } else { u64::from(size).next_multiple_of(BLOCK) + DIRECTORY_ENTRY }
}

/// One that is only promised has the size zero.
fn name((id, entry): (&Id, &Entry)) -> Name {
    Name { id: *id, variant: entry.variant, size: entry.size }
}
