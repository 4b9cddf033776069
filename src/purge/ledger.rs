//! The ledger: for each selector, the sequence numbers of its last purges.
//!
//! A copy is dead when a hard mark that covers it is newer than the lease of the fetch that made it.
//! Two orders keep that true without a shared lock:
//!
//! - The writer stores marks and then publishes the sequence. A reader loads the sequence, then
//!   the marks, and remembers the value that it loaded.
//! - The floor is raised before marks are dropped. A reader loads it after the marks.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::selector::decoded;
use super::{Scope, Selection, What};
use crate::clock::Time;
use crate::policy::tags;

const SHARDS: usize = 64;
/// A longer prefix is cut to this, which only widens it.
const MAX_PREFIX: usize = 1023;

pub struct Ledger {
    sequence: AtomicU64,
    /// Marks up to here may have been dropped, so whatever was last checked below it is dead.
    floor: AtomicU64,
    /// The newest mark of each kind, so that a check skips the kinds that have nothing new.
    newest: [[AtomicU64; What::KINDS]; Scope::KINDS],
    /// One bit for each length that a purged prefix has had.
    prefix_lengths: [AtomicU64; (MAX_PREFIX + 1) / 64],
    /// Keyed by a hash of the selector. A collision purges too much, which is safe.
    shards: Box<[RwLock<HashMap<u64, Mark>>]>,
    hasher: foldhash::quality::RandomState,
    marks: AtomicUsize,
    max_marks: usize,
    writer: Mutex<()>,
}

/// What selectors are matched against.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub site: &'a str,
    pub host: &'a str,
    pub target: &'a str,
    /// In the form of `Tags`.
    pub tags: &'a [u8],
}

/// Where one copy stands with the ledger.
#[derive(Debug)]
pub struct PurgeState {
    /// The sequence just before its fetch was sent.
    pub lease: u64,
    /// The sequence at which it was last found alive.
    checked: AtomicU64,
    soft_purged: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dead {
    /// The purge that killed it, unless it fell below the floor.
    pub by: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    hard: u64,
    /// Both ends are kept, so that a second soft purge does not restart the stale windows.
    first_soft: (u64, Time),
    last_soft: (u64, Time),
}

impl PurgeState {
    pub fn new(lease: u64) -> Self {
        Self::resume(lease, lease, None)
    }

    /// The state of a copy known to have been alive at `checked`.
    pub fn resume(lease: u64, checked: u64, soft_purged: Option<Time>) -> Self {
        Self { lease, checked: checked.into(), soft_purged: soft_purged.unwrap_or(Time::NEVER).0.into() }
    }

    pub fn checked(&self) -> u64 {
        self.checked.load(SeqCst)
    }

    /// The first soft purge seen, as of the last check.
    pub fn soft_purged(&self) -> Option<Time> {
        Some(Time(self.soft_purged.load(SeqCst))).filter(|time| *time != Time::NEVER)
    }
}

impl Clone for PurgeState {
    fn clone(&self) -> Self {
        // Read in this order, a soft purge is never lost behind a newer `checked`.
        Self::resume(self.lease, self.checked(), self.soft_purged())
    }
}

impl Ledger {
    /// What one mark costs at most, with its table's spare room.
    pub const BYTES_PER_MARK: usize = 112;

    pub fn new(max_marks: usize) -> Self {
        Self {
            sequence: 0.into(),
            floor: 0.into(),
            newest: Default::default(),
            prefix_lengths: Default::default(),
            shards: (0..SHARDS).map(|_| RwLock::default()).collect(),
            hasher: Default::default(),
            marks: 0.into(),
            max_marks,
            writer: Mutex::new(()),
        }
    }

    /// Read before a fetch is sent, this is its lease.
    pub fn sequence(&self) -> u64 {
        self.sequence.load(SeqCst)
    }

    pub fn floor(&self) -> u64 {
        self.floor.load(SeqCst)
    }

    pub fn marks(&self) -> usize {
        self.marks.load(SeqCst)
    }

    /// Whether marks should be dropped soon, even at some cost.
    pub fn is_crowded(&self) -> bool {
        self.marks() > self.max_marks / 2
    }

    /// Puts a purge in force and returns its sequence. The cost does not depend on what it covers.
    pub fn apply(&self, selection: &Selection, now: Time) -> u64 {
        let _writing = self.writer.lock();
        let sequence = self.sequence() + 1;
        if self.marks() + selection.selectors.len() > self.max_marks {
            // No room to remember it, so it takes everything.
            self.drop_marks(sequence);
        } else {
            self.write_marks(selection, sequence, now);
        }
        self.sequence.store(sequence, SeqCst);
        sequence
    }

    /// Moves the sequence forward, to where an earlier run left it.
    pub fn skip_to(&self, sequence: u64) {
        let _writing = self.writer.lock();
        self.sequence.fetch_max(sequence, SeqCst);
    }

    /// Drops the marks up to `sequence`. Copies not checked since then die with them.
    pub fn forget_through(&self, sequence: u64) {
        self.drop_marks(sequence.min(self.sequence()));
    }

    /// Whether a copy is still alive. Between purges this is one comparison.
    #[inline]
    pub fn check<'a>(&self, purge_state: &PurgeState, subject: impl Fn() -> Subject<'a>) -> Result<(), Dead> {
        let sequence = self.sequence();
        loop {
            let checked = purge_state.checked();
            if checked >= sequence {
                return Ok(());
            }
            let (hard, soft_purged) = self.marks_after(checked, subject());
            if hard.is_some() {
                return Err(Dead { by: hard });
            }
            if checked >= self.floor() {
                purge_state.soft_purged.fetch_min(soft_purged.0, SeqCst);
                purge_state.checked.fetch_max(sequence, SeqCst);
                return Ok(());
            }
            // Unless the sweeper has just carried it over the floor, a mark for it may be gone.
            if purge_state.checked() == checked {
                return Err(Dead { by: None });
            }
        }
    }

    fn write_marks(&self, selection: &Selection, sequence: u64, now: Time) {
        for selector in &selection.selectors {
            let ((scope_kind, scope), (kind, text)) = (selector.scope.parts(), selector.what.parts());
            let text = if kind == What::PREFIX { &text[..text.len().min(MAX_PREFIX)] } else { &text };
            if kind == What::PREFIX {
                self.prefix_lengths[text.len() / 64].fetch_or(1 << (text.len() % 64), SeqCst);
            }
            let id = self.id(scope_kind, scope, kind, text);
            let mut shard = self.shard(id).write();
            let mark = shard.entry(id).or_insert_with(|| {
                self.marks.fetch_add(1, SeqCst);
                Mark::default()
            });
            if !selection.soft {
                mark.hard = sequence;
            } else {
                // Every survivor has seen what is below the floor, so the oldest mark above it is kept.
                let unseen = [mark.first_soft, mark.last_soft].into_iter().find(|soft| soft.0 > self.floor());
                (mark.first_soft, mark.last_soft) = (unseen.unwrap_or((sequence, now)), (sequence, now));
            }
            self.newest[scope_kind][kind].store(sequence, SeqCst);
        }
    }

    fn drop_marks(&self, through: u64) {
        self.floor.fetch_max(through, SeqCst);
        for shard in &self.shards {
            let mut shard = shard.write();
            let before = shard.len();
            shard.retain(|_, mark| mark.hard.max(mark.last_soft.0) > through);
            shard.shrink_to_fit();
            self.marks.fetch_sub(before - shard.len(), SeqCst);
        }
    }

    /// A covering hard mark newer than `after`, and the time of the earliest such soft mark.
    fn marks_after(&self, after: u64, subject: Subject<'_>) -> (Option<u64>, Time) {
        let (mut hard, mut soft) = (None, Time::NEVER);
        for (scope_kind, scope) in ["", subject.site, subject.host].into_iter().enumerate() {
            let has_news = |kind: usize| self.newest[scope_kind][kind].load(SeqCst) > after;
            let mut consult = |kind: usize, text: &[u8]| {
                let id = self.id(scope_kind, scope, kind, text);
                let Some(mark) = self.shard(id).read().get(&id).copied() else { return };
                hard = hard.or((mark.hard > after).then_some(mark.hard));
                let first_seen =
                    [mark.first_soft, mark.last_soft].into_iter().find(|(sequence, _)| *sequence > after);
                soft = first_seen.map_or(soft, |(_, time)| soft.min(time));
            };
            if has_news(What::ALL) {
                consult(What::ALL, b"");
            }
            if has_news(What::TAG) {
                tags::each(subject.tags).for_each(|tag| consult(What::TAG, tag));
            }
            if has_news(What::PATH) {
                consult(What::PATH, &decoded(subject.target.split('?').next().unwrap_or_default()));
            }
            if has_news(What::TARGET) {
                consult(What::TARGET, &decoded(subject.target));
            }
            if has_news(What::PREFIX) {
                let target = decoded(subject.target);
                let in_use =
                    |length: &usize| self.prefix_lengths[length / 64].load(SeqCst) >> (length % 64) & 1 == 1;
                (0..=target.len().min(MAX_PREFIX))
                    .filter(in_use)
                    .for_each(|length| consult(What::PREFIX, &target[..length]));
            }
        }
        (hard, soft)
    }

    fn id(&self, scope_kind: usize, scope: &str, kind: usize, text: &[u8]) -> u64 {
        self.hasher.hash_one((scope_kind * What::KINDS + kind, scope, text))
    }

    fn shard(&self, id: u64) -> &RwLock<HashMap<u64, Mark>> {
        &self.shards[id as usize % SHARDS]
    }
}
