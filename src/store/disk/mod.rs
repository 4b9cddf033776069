//! The disk tier. Whatever goes wrong with a file, the answer is a miss; and nothing read from one
//! is returned before it has been checked against the ledger.
//!
//! Requests' threads only touch the index, the queue, and small files that the kernel has in memory.
//! Other reads run on blocking threads, with a deadline, and every change to the folder on the writer's.

mod debt;
mod debt_file;
mod deletions;
mod folder;
pub(super) mod format;
mod index;
mod last_run;
mod pass;
mod reader;
mod release;
mod shared_read;
mod unlisted;
mod writer;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;
use tokio::sync::OnceCell;

use self::debt_file::DebtFile;
use self::folder::{Folder, Id, Name, SHARDS};
use self::format::Opened;
use self::index::Index;
pub use self::last_run::Doubt;
use self::reader::Reader;
pub use self::release::Leftover;
use self::unlisted::Unlisted;
pub use self::writer::Writer;
use super::{Meta, Object, Wanted};
use crate::clock::{Clock, Time};
use crate::config;
use crate::memory::Budget;
use crate::net::BlockingCalls;
use crate::net::descriptors::is_our_shortage;
use crate::observe::{Count, Counters, counted, roughly};
use crate::policy::Key;
use crate::purge::Ledger;
use crate::purge::journal::{Journal, Repeat};

const MAX_BLOCKING_READS: usize = 32;
const MAX_BLOCKING_DELETIONS: usize = 8;
/// A read is a miss after this long, and a millisecond more for each `BYTES_PER_MILLISECOND` of its file.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const BYTES_PER_MILLISECOND: u64 = 16 << 10;
/// While this many reads are overdue, no other is begun.
const STALLED_AFTER: usize = 8;
/// How long a visitor waits for a deletion or for the journal.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(1);
/// A write that has waited this long shows a slow disk,
const SLOW_WRITE: Duration = Duration::from_secs(5);
/// and so does a timeout within this time.
const SLOWNESS_LASTS: Duration = Duration::from_mins(1);
/// How much a request's thread reads by itself.
const MAX_FILES_AT_ONCE: usize = 4;
const MAX_SIZE_AT_ONCE: u32 = 256 << 10;
/// Bytes that may wait to be written. Past this an object stays in memory only.
const MAX_QUEUED: u64 = 32 << 20;
/// After this many failed writes in a row, the disk is reported as down.
const DOWN_AFTER: usize = 3;

struct OutOfDescriptors;

type SharedRead = Arc<OnceCell<Option<Arc<Object>>>>;

pub struct Disk {
    pub journal: Journal,
    pub capacity: u64,
    folder: Folder,
    state: Mutex<State>,
    work: Condvar,
    /// Held while the writer gives a file its name or writes the run's note, and to release the folder. Take it before `state`.
    changing: Mutex<()>,
    /// For each shard, whether it has been listed, and the turn to list it.
    listed: Box<[(AtomicBool, Mutex<()>)]>,
    reads: Arc<BlockingCalls>,
    /// Apart from the reads, so that a deletion never waits behind them.
    changes: Arc<BlockingCalls>,
    /// Held while it and `State::is_in_debt` change. Take it before `state`.
    debt: Arc<tokio::sync::Mutex<DebtFile>>,
    clock: Clock,
    shared_reads: Mutex<foldhash::HashMap<Key, SharedRead>>,
    /// Whether the last operation failed, so that a run of failures is logged once.
    failing: AtomicBool,
    /// How many writes in a row have failed, and why the last did.
    failed_writes: Mutex<(usize, String)>,
    folder_is_gone: AtomicBool,
    ledger: Arc<Ledger>,
    budget: Arc<Budget>,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct State {
    index: Index,
    queue: VecDeque<Queued>,
    queued_bytes: u64,
    unlisted: Unlisted,
    /// The key whose file the writer is giving its name,
    publishing: Option<Key>,
    /// and the file that it is deleting.
    deleting: Option<Name>,
    /// Files that could not be deleted. While there are any, they may be dead, so the floor stays.
    stuck: Vec<Name>,
    is_in_debt: bool,
    /// Nothing more is written. Responses that have begun still read, since a file never changes under its name
    /// other than by a soft purge, and each read is checked.
    stopping: bool,
    /// The folder may be another process's by now.
    is_released: bool,
}

#[derive(Clone)]
struct Queued {
    id: Id,
    object: Arc<Object>,
    since: Time,
}

impl State {
    /// The files that are out of the index, and may still be in the folder.
    fn undeleted(&self) -> impl Iterator<Item = Name> {
        self.index.doomed.iter().chain(&self.deleting).chain(&self.stuck).copied()
    }
}

impl Disk {
    /// Finds what would stop `open` even once no other process has the folder.
    pub fn check(settings: &config::Disk) -> Result<(), String> {
        Folder::unlocked(&settings.path).map(drop)
    }

    /// Puts the journal's purges back in force. The index is loaded later, as it is needed.
    pub fn open(
        settings: &config::Disk,
        ledger: Arc<Ledger>,
        budget: Arc<Budget>,
        counters: Arc<Counters>,
        clock: Clock,
    ) -> Result<(Arc<Self>, Vec<Repeat>), String> {
        let folder = Folder::open(&settings.path)?;
        let (journal, repeats) = Journal::open(&folder.journal(), &ledger)?;
        let listed = (0..SHARDS).map(|_| Default::default()).collect();
        let (debt, is_in_debt) = DebtFile::open(&folder.root);
        let (work, failing, failed_writes, folder_is_gone, shared_reads, changing) = Default::default();
        let disk = Self {
            journal,
            capacity: settings.size,
            folder,
            state: Mutex::new(State { is_in_debt, ..State::default() }),
            work,
            changing,
            listed,
            reads: BlockingCalls::new(MAX_BLOCKING_READS, clock.clone()),
            changes: BlockingCalls::new(MAX_BLOCKING_DELETIONS, clock.clone()),
            debt: Arc::new(debt.into()),
            clock,
            shared_reads,
            failing,
            failed_writes,
            folder_is_gone,
            ledger,
            budget,
            counters,
        };
        Ok((Arc::new(disk), repeats))
    }

    /// What the last run's note gives cause for. Ask before the writer starts, which writes this run's. It blocks.
    pub fn doubt(&self, clock: &Clock) -> Option<Doubt> {
        Doubt::about(&self.folder.root, clock)
    }

    pub fn routes(&self) -> Vec<config::Lineage> {
        self.folder.read_routes()
    }

    /// Remembers the routes for the next run. It blocks.
    pub fn keep_routes(&self, routes: &[config::Lineage]) {
        if self.routes() != routes
            && let Err(error) = self.folder.write_routes(routes)
        {
            tracing::warn!("cannot note the routes in {}: {error}", self.folder.root.display());
        }
    }

    /// What `keep_cookie_names` was last given.
    pub fn cookie_names(&self) -> Vec<u8> {
        self.folder.read_cookie_names()
    }

    /// It blocks.
    pub fn keep_cookie_names(&self, json: &[u8]) {
        if self.cookie_names() != json
            && let Err(error) = self.folder.write_cookie_names(json)
        {
            tracing::warn!("cannot note the names of cookies in {}: {error}", self.folder.root.display());
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.journal.fault().is_none() && !self.folder_is_gone.load(SeqCst)
    }

    /// Why nothing is being written.
    pub fn fault(&self) -> Option<String> {
        let (failures, error) = &*self.failed_writes.lock();
        match () {
            () if self.folder_is_gone.load(SeqCst) => {
                Some("its folder has been deleted; restart the edge to make it again".into())
            }
            () if self.is_in_use() && *failures >= DOWN_AFTER => {
                Some(format!("files cannot be written: {error}"))
            }
            () => self.journal.fault(),
        }
    }

    /// What it is slow at, in words.
    pub fn slowness(&self) -> Vec<String> {
        let mut signs = vec![];
        if self.reads.has_been_slow(SLOWNESS_LASTS) {
            signs.push("Reads have taken too long, and were treated as misses.".into());
        }
        if self.changes.has_been_slow(SLOWNESS_LASTS) {
            signs.push("Deletions or the journal have taken too long.".into());
        }
        let state = self.state.lock();
        let waited = state.queue.front().map(|oldest| self.clock.now().since(oldest.since));
        if let Some(waited) = waited.filter(|waited| *waited >= SLOW_WRITE) {
            let files = counted(state.queue.len() as u64, "file");
            signs.push(format!("It has {files} to write, and is {} behind.", roughly(waited)));
        }
        signs
    }

    /// A folder that is made again would have no lock and no journal, so the disk stays out of use. It blocks.
    fn check_folder(&self) {
        if self.folder.is_gone() && !self.folder_is_gone.swap(true, SeqCst) {
            tracing::error!(
                "{} has been deleted, so the disk is out of use until a restart",
                self.folder.root.display()
            );
        }
    }

    /// Marks above this are still needed for files.
    pub fn floor(&self) -> u64 {
        if self.is_in_use() { self.journal.floor() } else { u64::MAX }
    }

    /// How many files there are, the room that they take, and how many wait to be written.
    pub fn size(&self) -> (usize, u64, usize) {
        let state = self.state.lock();
        let (files, bytes) = state.index.size();
        (files, bytes, state.queue.len())
    }

    /// Whether objects wait to be written, and the writer is keeping up with them.
    pub fn will_free_memory_soon(&self) -> bool {
        let oldest = self.state.lock().queue.front().map(|oldest| oldest.since);
        oldest.is_some_and(|since| self.clock.now().since(since) < SLOW_WRITE)
    }

    pub fn may_have(&self, key: Key) -> bool {
        self.is_in_use() && (!self.is_listed(key) || self.state.lock().index.of_key(key).next().is_some())
    }

    /// Whether an object that was read from here has not been retired since.
    pub fn still_has(&self, key: Key, meta: &Meta) -> bool {
        self.state.lock().index.contains(Id { key, order: meta.order })
    }

    /// The newest live object under `key` that suits the request, unless the disk is slow. The request `began` to wait then.
    async fn read(self: &Arc<Self>, key: Key, wanted: Arc<dyn Wanted>, began: Time) -> Option<Arc<Object>> {
        if let Some(queued) = self.queued(key).into_iter().find(|object| wanted.suits(&object.meta)) {
            return Some(queued);
        }
        if let Some(object) = self.find_without_waiting(key, &*wanted) {
            self.counters.add(Count::DiskReads, 1);
            return Some(Arc::new(object));
        }
        let overdue = self.reads.overdue();
        if overdue.len() >= STALLED_AFTER || overdue.contains(&key.bits()) {
            return None;
        }
        let size = self.state.lock().index.of_key(key).map(|name| name.size).max().unwrap_or(0);
        let deadline = began + READ_TIMEOUT + Duration::from_millis(u64::from(size) / BYTES_PER_MILLISECOND);
        let disk = self.clone();
        let object = self.reads.run(key.bits(), deadline, move || disk.find(key, &*wanted)).await??;
        self.counters.add(Count::DiskReads, 1);
        Some(Arc::new(object))
    }

    /// Reads the head of every live file that is `wanted`, and gives it with its body's length. It blocks.
    pub(super) fn each_alive(
        &self,
        wanted: impl Fn(Key, u64) -> bool,
        mut visit: impl FnMut(Key, &Meta, u64),
    ) {
        let mut last = None;
        self.list_all();
        while self.is_in_use() {
            let (floor, names) = (self.journal.floor(), self.state.lock().index.after(last, 256));
            for name in names.iter().filter(|name| name.size > 0 && wanted(name.id.key, name.id.order)) {
                let opened = self
                    .open_file(*name, false)
                    .ok()
                    .flatten()
                    .and_then(|file| self.open_alive(*name, file, floor));
                if let Some(opened) = opened {
                    visit(name.id.key, &opened.meta, opened.length());
                }
            }
            let Some(name) = names.last() else { break };
            last = Some(name.id);
        }
    }

    /// Whether it has the same variant from a fetch that began later.
    pub(super) fn has_later(&self, key: Key, meta: &Meta) -> bool {
        let is_later =
            |name: &Name| name.id.order > meta.order && name.variant == format::variant_number(meta);
        self.state.lock().index.of_key(key).any(|name| is_later(&name))
    }

    /// Queues an object to be written. The file that it replaces is retired even if it never is.
    pub(super) fn write(&self, key: Key, object: &Arc<Object>, max_variants: usize) {
        let id = Id { key, order: object.meta.order };
        let variant = format::variant_number(&object.meta);
        let mut state = self.state.lock();
        let (mut replaced, others): (Vec<_>, Vec<_>) =
            state.index.of_key(key).partition(|name| name.variant == variant);
        replaced.extend(others.into_iter().skip(max_variants - 1));
        replaced.into_iter().for_each(|name| state.index.retire(name.id));
        if object.is_worth_writing() && self.is_in_use() && !state.stopping {
            if state.queued_bytes < MAX_QUEUED {
                state.index.promise(id, variant);
                state.queued_bytes += object.stored_weight();
                state.queue.push_back(Queued { id, object: object.clone(), since: self.clock.now() });
            } else {
                self.counters.add(Count::DiskWritesSkipped, 1);
            }
        }
        self.work.notify_one();
    }

    /// Retires one of a key's files, or with no `order` all of them.
    pub(super) fn retire(&self, key: Key, order: Option<u64>) {
        let mut state = self.state.lock();
        let names: Vec<_> =
            state.index.of_key(key).filter(|name| order.is_none_or(|order| order == name.id.order)).collect();
        if !names.is_empty() {
            self.work.notify_one();
        }
        names.into_iter().for_each(|name| state.index.retire(name.id));
        if order.is_none() && !self.is_listed(key) {
            state.unlisted.add(key, None);
        }
    }

    /// A key's live objects that are yet to be written, newest first.
    fn queued(&self, key: Key) -> Vec<Arc<Object>> {
        let state = self.state.lock();
        let promised = state.index.of_key(key).filter(|name| name.size == 0);
        let objects = promised.filter_map(|name| state.queue.iter().rfind(|queued| queued.id == name.id));
        objects
            .map(|queued| queued.object.clone())
            .filter(|object| object.meta.check(&self.ledger).is_ok())
            .collect()
    }

    fn is_listed(&self, key: Key) -> bool {
        self.listed[Id { key, order: 0 }.shard()].0.load(SeqCst)
    }

    /// Loads a shard's part of the index, unless that has been done. False if it could not be.
    fn list(&self, shard: usize) -> bool {
        let (listed, turn) = &self.listed[shard];
        if listed.load(SeqCst) {
            return true;
        }
        let _turn = turn.lock();
        // Another thread may have listed it while this one waited for its turn.
        if listed.load(SeqCst) {
            return true;
        }
        let Some(mut names) = self.report(self.folder.list(shard)) else { return false };
        names.sort_by_key(|name| name.id.order);
        let state = &mut *self.state.lock();
        for name in names {
            let known = state.index.of_key(name.id.key).find(|known| known.id == name.id);
            match known {
                Some(known) if known == name => {}
                Some(_) => state.index.doomed.push(name),
                None if state.unlisted.covers(name.id) => state.index.doomed.push(name),
                None => state.index.add(name),
            }
        }
        state.unlisted.forget(shard);
        listed.store(true, SeqCst);
        true
    }

    fn list_all(&self) -> bool {
        (0..SHARDS).filter(|shard| self.list(*shard)).count() == SHARDS
    }

    /// Anything out of the ordinary is left for `find` to deal with.
    fn find_without_waiting(&self, key: Key, wanted: &dyn Wanted) -> Option<Object> {
        let floor = self.is_listed(key).then(|| self.journal.floor())?;
        let names: SmallVec<[_; 2]> = self.state.lock().index.of_key(key).take(MAX_FILES_AT_ONCE).collect();
        for name in names {
            (1..=MAX_SIZE_AT_ONCE).contains(&name.size).then_some(())?;
            let reader = Reader::if_cached(&self.folder.path(name))?;
            let opened = Opened::read(reader, name, self.journal.identity, floor, &self.budget).ok()??;
            opened.meta.check(&self.ledger).ok()?;
            if wanted.suits(&opened.meta) {
                return opened
                    .into_object(wanted, &self.budget, (self.reads.clone(), key.bits()))
                    .ok()
                    .inspect(|_| self.state.lock().index.mark_read(name.id));
            }
        }
        None
    }

    fn find(&self, key: Key, wanted: &dyn Wanted) -> Option<Object> {
        // Before the index is read: a file that a pass has condemned must not get the floor that the pass then raises.
        let floor = self.journal.floor();
        self.list(Id { key, order: 0 }.shard());
        let names: Vec<_> = self.state.lock().index.of_key(key).filter(|name| name.size > 0).collect();
        let (name, opened) = names.into_iter().find_map(|name| {
            let opened = self.open_alive(name, self.open_file(name, false).ok()??, floor)?;
            wanted.suits(&opened.meta).then_some((name, opened))
        })?;
        let object =
            self.or_retire(name, opened.into_object(wanted, &self.budget, (self.reads.clone(), key.bits())))?;
        self.state.lock().index.mark_read(name.id);
        Some(object)
    }

    /// Retires a file that cannot be opened, unless the fault is that descriptors have run out.
    fn open_file(&self, name: Name, to_write: bool) -> Result<Option<File>, OutOfDescriptors> {
        match File::options().read(true).write(to_write).open(self.folder.path(name)) {
            Err(error) if is_our_shortage(&error) => self.report(Err(error)).ok_or(OutOfDescriptors),
            opened => Ok(self.or_retire(name, opened)),
        }
    }

    /// Reads a file's head, and retires the file if it is damaged or dead.
    fn open_alive(&self, name: Name, file: File, floor: u64) -> Option<Opened> {
        let opened = Opened::read(Reader::blocking(file), name, self.journal.identity, floor, &self.budget);
        let alive = self.or_retire(name, opened)?.filter(|opened| opened.meta.check(&self.ledger).is_ok());
        if alive.is_none() {
            self.retire(name.id.key, Some(name.id.order));
        }
        alive
    }

    fn or_retire<T>(&self, name: Name, result: io::Result<T>) -> Option<T> {
        // One that was evicted a moment ago is no fault.
        if result.is_err() && !self.state.lock().index.contains(name.id) {
            return None;
        }
        if result.as_ref().is_err_and(is_our_shortage) {
            return self.report(result);
        }
        self.report(result.inspect_err(|_| self.retire(name.id.key, Some(name.id.order))))
    }

    fn report<T>(&self, result: io::Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        self.counters.add(Count::DiskErrors, 1);
        if !self.failing.swap(true, SeqCst) {
            tracing::warn!("a fault in {} is treated as a miss: {error}", self.folder.root.display());
        }
        None
    }
}
