//! The purges that files on disk have yet to be checked against, made durable before they are
//! acknowledged.
//!
//! Files carry the journal's random identity and are dead under another. So a journal that cannot
//! be read or written is deleted: that loses every copy, and no purge.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition};
use tokio::sync::{mpsc, oneshot};

use super::commit_counter::CommitCounter;
use super::{Ledger, Selection};
use crate::clock::Time;

/// `identity-high`, `identity-low`, `reserved`, `floor` and `commits`; and a bookmark, under `BOOKMARK`.
const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
const BOOKMARK: [&str; 3] = ["log-stream", "log-position", "log-stamp"];
/// By sequence: the time, and the selection as JSON.
const PURGES: TableDefinition<u64, (u64, &str)> = TableDefinition::new("purges");
/// By a random id: when it is due, and the order as JSON.
const REPEATS: TableDefinition<u64, (u64, &str)> = TableDefinition::new("repeats");

/// Sequences are reserved this far ahead, so that a restart never reuses one that a file has as its lease.
const BLOCK: u64 = 1 << 20;
const MAX_QUEUED: usize = 4096;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Done = oneshot::Sender<Result<(), String>>;

pub struct Journal {
    pub identity: u128,
    /// No earlier run had it, so any files that there are have another identity.
    pub is_new: bool,
    /// As the last run left it.
    pub bookmark: Bookmark,
    queue: mpsc::Sender<(Change, Done)>,
    state: Arc<State>,
}

struct State {
    path: PathBuf,
    /// Every file that exists was alive at this sequence.
    floor: AtomicU64,
    newest: AtomicU64,
    /// Changes that are queued or being written.
    pending: AtomicUsize,
    /// Why it is out of use.
    fault: Mutex<Option<String>>,
}

#[derive(Clone)]
pub enum Change {
    Purge {
        sequence: u64,
        time: Time,
        selection: String,
    },
    Repeat(Repeat),
    Repeated(u64),
    Bookmark(Bookmark),
    Floor(u64),
    /// It only shows that the journal can be written.
    Nothing,
    Close,
}

/// The last entry of a cluster's log that has been applied.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Bookmark {
    /// Zero if none has.
    pub stream: u64,
    pub sequence: u64,
    /// When the server stored the entry, in nanoseconds.
    pub stamp: u64,
}

#[derive(Clone)]
pub struct Repeat {
    pub id: u64,
    pub due: Time,
    pub order: String,
}

struct Opened {
    database: Database,
    commit_counter: CommitCounter,
    identity: u128,
    bookmark: Bookmark,
    floor: u64,
    /// The first sequence of this run.
    start: u64,
    purges: Vec<(u64, Time, Selection)>,
    repeats: Vec<Repeat>,
}

impl Journal {
    /// Puts the recorded purges back in force, and returns the repeats that were waiting.
    /// It fails only if a bad journal cannot be deleted.
    pub fn open(path: &Path, ledger: &Ledger) -> Result<(Self, Vec<Repeat>), String> {
        let state = Arc::new(State {
            path: path.into(),
            floor: 0.into(),
            newest: 0.into(),
            pending: 0.into(),
            fault: None.into(),
        });
        let (queue, changes) = mpsc::channel(MAX_QUEUED);
        let opened = match guarded(|| open(path)) {
            Ok(opened) => Ok(opened),
            Err(error) => {
                tracing::error!(
                    "the purge journal {} is unusable ({error}), so every copy on disk is dropped",
                    path.display()
                );
                state.delete()?;
                guarded(|| open(path))
            }
        };
        let Opened { database, commit_counter, identity, bookmark, floor, start, purges, repeats } =
            match opened {
                Ok(opened) => opened,
                Err(error) => {
                    return state.fail(&error).map(|()| {
                        (
                            Self { identity: 0, is_new: true, bookmark: Bookmark::default(), queue, state },
                            vec![],
                        )
                    });
                }
            };
        ledger.skip_to(floor);
        ledger.forget_through(floor);
        state.floor.store(floor, SeqCst);
        for (sequence, time, selection) in purges {
            ledger.skip_to(sequence - 1);
            state.newest.store(ledger.apply(&selection, time), SeqCst);
        }
        ledger.skip_to(start);
        let writer = state.clone();
        let thread = std::thread::Builder::new().name("selvedge-journal".into());
        thread
            .spawn(move || write_all(database, commit_counter, identity, changes, &writer))
            .map_err(|error| error.to_string())?;
        Ok((Self { identity, is_new: start == 0, bookmark, queue, state }, repeats))
    }

    /// Resolves once no restart can undo the change. Changes that arrive together share one sync.
    pub async fn commit(&self, change: Change) -> Result<(), String> {
        self.enqueue(change).await.await
    }

    /// Resolves once the change is queued, with the rest of `commit`. It is then written even if nobody waits for that.
    pub async fn enqueue(&self, change: Change) -> impl Future<Output = Result<(), String>> {
        let (done, committed) = oneshot::channel();
        if let Ok(place) = self.queue.reserve().await {
            self.state.pending.fetch_add(1, SeqCst);
            place.send((change, done));
        }
        async move {
            match committed.await {
                Ok(result) => result,
                Err(_) if self.fault().is_some() => self.state.delete(),
                Err(_) => Err("the edge is shutting down".into()),
            }
        }
    }

    /// Whether all that has been queued is written.
    pub fn is_idle(&self) -> bool {
        self.state.pending.load(SeqCst) == 0
    }

    /// As `commit`, for a thread outside the runtime.
    pub fn commit_blocking(&self, change: Change) -> bool {
        let (done, committed) = oneshot::channel();
        self.state.pending.fetch_add(1, SeqCst);
        self.queue.blocking_send((change, done)).is_ok()
            && committed.blocking_recv().is_ok_and(|result| result.is_ok())
    }

    pub fn floor(&self) -> u64 {
        self.state.floor.load(SeqCst)
    }

    /// Whether it holds purges that not every file has been checked against.
    pub fn has_purges(&self) -> bool {
        self.state.newest.load(SeqCst) > self.floor()
    }

    pub fn fault(&self) -> Option<String> {
        self.state.fault.lock().clone()
    }
}

impl State {
    fn fail(&self, error: &Error) -> Result<(), String> {
        tracing::error!(
            "cannot write the purge journal {}: {error}; the disk is out of use until a restart",
            self.path.display()
        );
        *self.fault.lock() = Some(format!("the purge journal cannot be written: {error}"));
        self.delete()
    }

    fn delete(&self) -> Result<(), String> {
        let deleted = match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
            Err(_) if !self.path.with_file_name(".").exists() => Ok(()),
            _ => std::fs::File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all()),
        };
        deleted.map_err(|error| {
            format!("the purge journal {} can be neither used nor deleted: {error}", self.path.display())
        })
    }
}

/// redb may panic on a damaged file.
fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("it is damaged".into()))
}

fn open(path: &Path) -> Result<Opened, Error> {
    let mut database = Database::builder().set_cache_size(4 << 20).create(path)?;
    if !database.check_integrity()? {
        return Err("it is damaged".into());
    }
    let transaction = begin(&database)?;
    let mut numbers = transaction.open_table(NUMBERS)?;
    let mut number = |name, if_new: u64| -> Result<u64, Error> {
        let value = numbers.get(name)?.map_or(if_new, |value| value.value());
        numbers.insert(name, value)?;
        Ok(value)
    };
    let mut random = [[0; 8]; 2];
    crate::config::pem::crypto()
        .secure_random
        .fill(random.as_flattened_mut())
        .map_err(|_| "there is no source of randomness")?;
    let [high, low] = random.map(u64::from_le_bytes);
    let identity =
        u128::from(number("identity-high", high)?) << 64 | u128::from(number("identity-low", low)?);
    let commits = number("commits", 0)?;
    let commit_counter = CommitCounter::beside(path)?;
    if commit_counter.has_seen_more_than(identity, commits) {
        return Err("its newest entries are gone".into());
    }
    let floor = number("floor", 0)?;
    let start = number("reserved", 0)?;
    let [stream, sequence, stamp] = BOOKMARK.map(|name| number(name, 0));
    let bookmark = Bookmark { stream: stream?, sequence: sequence?, stamp: stamp? };
    numbers.insert("reserved", start + BLOCK)?;
    drop(numbers);
    let mut purges = vec![];
    let mut repeats = vec![];
    for entry in transaction.open_table(PURGES)?.range(floor + 1..)? {
        let (sequence, purge) = entry?;
        purges.push((sequence.value(), Time(purge.value().0), serde_json::from_str(purge.value().1)?));
    }
    for entry in transaction.open_table(REPEATS)?.iter()? {
        let (id, repeat) = entry?;
        repeats.push(Repeat { id: id.value(), due: Time(repeat.value().0), order: repeat.value().1.into() });
    }
    transaction.commit()?;
    Ok(Opened { database, commit_counter, identity, bookmark, floor, start, purges, repeats })
}

fn begin(database: &Database) -> Result<redb::WriteTransaction, Error> {
    let mut transaction = database.begin_write()?;
    // With one phase, damage to the last commit would silently bring back the one before it.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

fn write_all(
    database: Database,
    commit_counter: CommitCounter,
    identity: u128,
    mut changes: mpsc::Receiver<(Change, Done)>,
    state: &State,
) {
    let mut batch = vec![];
    while changes.blocking_recv_many(&mut batch, MAX_QUEUED) > 0 {
        let written = guarded(|| {
            write((&database, &commit_counter, identity), batch.iter().map(|(change, _)| change), state)
        });
        let is_last = written.is_err() || batch.iter().any(|(change, _)| matches!(change, Change::Close));
        let result = written.or_else(|error| state.fail(&error));
        state.pending.fetch_sub(batch.len(), SeqCst);
        let answer = |batch: &mut Vec<(Change, Done)>| {
            batch.drain(..).for_each(|(_, done)| _ = done.send(result.clone()))
        };
        if is_last {
            drop(database);
            return answer(&mut batch);
        }
        answer(&mut batch);
    }
}

fn write<'a>(
    (database, commit_counter, identity): (&Database, &CommitCounter, u128),
    changes: impl Iterator<Item = &'a Change>,
    state: &State,
) -> Result<(), Error> {
    let transaction = begin(database)?;
    let mut floor = state.floor.load(SeqCst);
    let mut newest = state.newest.load(SeqCst);
    let commits = {
        let mut purges = transaction.open_table(PURGES)?;
        let mut waiting = transaction.open_table(REPEATS)?;
        let mut numbers = transaction.open_table(NUMBERS)?;
        for change in changes {
            match change {
                Change::Purge { sequence, time, selection } => {
                    purges.insert(sequence, (time.0, &**selection))?;
                    newest = newest.max(*sequence);
                }
                Change::Repeat(repeat) => drop(waiting.insert(repeat.id, (repeat.due.0, &*repeat.order))?),
                Change::Repeated(id) => drop(waiting.remove(id)?),
                Change::Bookmark(Bookmark { stream, sequence, stamp }) => {
                    for (name, value) in BOOKMARK.into_iter().zip([stream, sequence, stamp]) {
                        numbers.insert(name, value)?;
                    }
                }
                Change::Floor(raised) => {
                    floor = floor.max(*raised);
                    purges.retain_in(..=floor, |_, _| false)?;
                }
                Change::Nothing | Change::Close => {}
            }
        }
        let reserved = numbers.get("reserved")?.map_or(0, |reserved| reserved.value());
        numbers.insert("reserved", reserved.max(newest.max(floor) + BLOCK))?;
        numbers.insert("floor", floor)?;
        let commits = numbers.get("commits")?.map_or(0, |commits| commits.value()) + 1;
        numbers.insert("commits", commits)?;
        commits
    };
    transaction.commit()?;
    commit_counter.note(identity, commits)?;
    state.floor.store(floor, SeqCst);
    state.newest.store(newest, SeqCst);
    Ok(())
}
