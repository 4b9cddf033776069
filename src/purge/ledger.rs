//! The ledger: for each selector, the sequence numbers of its last purges.
//!
//! A copy is dead when a hard mark that covers it is newer than the lease of the fetch that made it.
//! Two orders keep that true without a shared lock:
//!
//! - The writer stores marks and then publishes the sequence. A reader loads the sequence, then
//!   the marks, and remembers the value that it loaded.
//! - The floor is raised before marks are dropped. A reader loads it after the marks.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::selector::decoded;
use super::shares::{NOBODY, Owner, Shares};
use super::tag_filter::RecentTags;
use super::{Scope, Selection, Selector, What};
use crate::clock::Time;
use crate::policy::headers::tags;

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
    marks_per_site: usize,
    recent_tags: RwLock<RecentTags>,
    writer: Mutex<Shares>,
}

/// What was applied in place of a purge that had no room for its marks.
pub struct Widened {
    pub selection: Selection,
    /// The sites that are purged whole. An empty name stands for all of them.
    pub sites: Vec<String>,
}

/// What selectors are matched against.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub site: &'a str,
    pub host: &'a str,
    pub target: &'a str,
    /// In the form of `Tags`.
    pub tags: &'a [u8],
    /// The filter of those tags, or nothing.
    pub tag_filter: &'a [u8],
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

struct Mark {
    hard: u64,
    /// The marks of one purge share it.
    soft: Option<Arc<Soft>>,
    owner: Owner,
}

/// The first and the last soft purge. Both are kept, so that a second does not restart the stale windows.
type Soft = [(u64, Time); 2];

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

impl Mark {
    fn first_soft_after(&self, sequence: u64) -> Option<(u64, Time)> {
        self.soft.as_deref()?.iter().copied().find(|soft| soft.0 > sequence)
    }
}

impl Ledger {
    /// What one mark costs at most, with its table's spare room.
    pub const BYTES_PER_MARK: usize = 76;

    pub fn new(marks_per_site: usize) -> Self {
        Self {
            sequence: 0.into(),
            floor: 0.into(),
            newest: Default::default(),
            prefix_lengths: Default::default(),
            shards: (0..SHARDS).map(|_| RwLock::default()).collect(),
            hasher: Default::default(),
            marks: 0.into(),
            marks_per_site,
            recent_tags: RwLock::default(),
            writer: Mutex::new(Shares::new(marks_per_site)),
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
        self.marks() > self.marks_per_site / 2
    }

    /// Whether they should be dropped even though that keeps fetches in flight from being stored.
    pub fn is_nearly_full(&self) -> bool {
        self.marks() > self.marks_per_site - self.marks_per_site / 8
    }

    /// Puts a purge in force and returns its sequence. The cost does not depend on what it covers.
    /// Its marks are not limited, so use it only for purges that are known to fit.
    pub fn apply(&self, selection: &Selection, now: Time) -> u64 {
        self.write_marks(&mut self.writer.lock(), selection, |_, _| NOBODY, now)
    }

    /// As `apply`, but a site that has no room for its part of the purge is purged whole, softly if the purge is soft.
    /// `site_of` gives an empty name for a scope that is not within one site.
    pub fn apply_or_widen<'a>(
        &self,
        selection: &Selection,
        site_of: impl Fn(&Scope) -> &'a str,
        now: Time,
    ) -> (u64, Option<Widened>) {
        let mut shares = self.writer.lock();
        let mut new_marks = BTreeMap::<&str, usize>::new();
        for selector in selection
            .selectors
            .iter()
            .filter(|selector| selector.what != What::All || matches!(selector.scope, Scope::Host(_)))
        {
            let id = self.id_of(selector);
            *new_marks.entry(site_of(&selector.scope)).or_default() +=
                usize::from(!self.shard(id).read().contains_key(&id));
        }
        new_marks.retain(|site, more| {
            let owner = shares.owner(site);
            *more > 0 && !shares.has_room(owner, *more, self.marks())
        });
        let widened = (!new_marks.is_empty()).then(|| {
            let kept = selection
                .selectors
                .iter()
                .filter(|selector| !new_marks.contains_key(site_of(&selector.scope)));
            let whole = new_marks.keys().map(|site| Selector {
                scope: if site.is_empty() { Scope::Everywhere } else { Scope::Site((*site).into()) },
                what: What::All,
            });
            let selection =
                Selection { selectors: kept.cloned().chain(whole).collect(), soft: selection.soft };
            Widened { selection, sites: new_marks.keys().map(ToString::to_string).collect() }
        });
        let applied = widened.as_ref().map_or(selection, |widened| &widened.selection);
        (self.write_marks(&mut shares, applied, |shares, scope| shares.owner(site_of(scope)), now), widened)
    }

    /// Moves the sequence forward, to where an earlier run left it.
    pub fn skip_to(&self, sequence: u64) {
        let _writing = self.writer.lock();
        self.sequence.fetch_max(sequence, SeqCst);
    }

    /// Drops the marks up to `sequence`. Copies not checked since then die with them.
    pub fn forget_through(&self, sequence: u64) {
        let through = sequence.min(self.sequence());
        self.floor.fetch_max(through, SeqCst);
        for shard in &self.shards {
            let mut shares = self.writer.lock();
            let mut shard = shard.write();
            for (_, mark) in
                shard.extract_if(|_, mark| mark.hard <= through && mark.first_soft_after(through).is_none())
            {
                shares.remove(mark.owner);
                self.marks.fetch_sub(1, SeqCst);
            }
            shard.shrink_to_fit();
        }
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

    fn write_marks(
        &self,
        shares: &mut Shares,
        selection: &Selection,
        owner_of: impl Fn(&mut Shares, &Scope) -> Owner,
        now: Time,
    ) -> u64 {
        let sequence = self.sequence() + 1;
        let only_soft = Arc::new([(sequence, now); 2]);
        for selector in &selection.selectors {
            let (kind, text) = selector.what.parts();
            if kind == What::PREFIX {
                let length = text.len().min(MAX_PREFIX);
                self.prefix_lengths[length / 64].fetch_or(1 << (length % 64), SeqCst);
            } else if kind == What::TAG {
                self.recent_tags.write().add(sequence, &text);
            }
            let id = self.id_of(selector);
            let mut shard = self.shard(id).write();
            let mark = shard.entry(id).or_insert_with(|| {
                let owner = owner_of(shares, &selector.scope);
                shares.add(owner);
                self.marks.fetch_add(1, SeqCst);
                Mark { hard: 0, soft: None, owner }
            });
            if !selection.soft {
                mark.hard = sequence;
            } else {
                // Every survivor has seen what is below the floor, so the oldest mark above it is kept.
                let unseen = mark.first_soft_after(self.floor());
                mark.soft = Some(
                    unseen.map_or_else(|| only_soft.clone(), |first| Arc::new([first, (sequence, now)])),
                );
            }
            self.newest[selector.scope.parts().0][kind].store(sequence, SeqCst);
        }
        self.sequence.store(sequence, SeqCst);
        sequence
    }

    /// A covering hard mark newer than `after`, and the time of the earliest such soft mark.
    fn marks_after(&self, after: u64, subject: Subject<'_>) -> (Option<u64>, Time) {
        let mut hard = None;
        let mut soft = Time::NEVER;
        let may_be_named =
            || subject.tag_filter.is_empty() || self.recent_tags.read().may_name(subject.tag_filter, after);
        for (scope_kind, scope) in ["", subject.site, subject.host].into_iter().enumerate() {
            let has_news = |kind: usize| self.newest[scope_kind][kind].load(SeqCst) > after;
            if has_news(What::TAG) && tags::has_every(subject.tags) {
                hard = hard.or(Some(self.newest[scope_kind][What::TAG].load(SeqCst)));
            }
            let mut consult = |kind: usize, text: &[u8]| {
                let id = self.id(scope_kind, scope, kind, text);
                if let Some(mark) = self.shard(id).read().get(&id) {
                    hard = hard.or((mark.hard > after).then_some(mark.hard));
                    soft = mark.first_soft_after(after).map_or(soft, |(_, time)| soft.min(time));
                }
            };
            if has_news(What::ALL) {
                consult(What::ALL, b"");
            }
            if has_news(What::TAG) && may_be_named() {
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

    fn id_of(&self, selector: &Selector) -> u64 {
        let (scope_kind, scope) = selector.scope.parts();
        let (kind, text) = selector.what.parts();
        self.id(
            scope_kind,
            scope,
            kind,
            if kind == What::PREFIX { &text[..text.len().min(MAX_PREFIX)] } else { &text },
        )
    }

    fn id(&self, scope_kind: usize, scope: &str, kind: usize, text: &[u8]) -> u64 {
        self.hasher.hash_one((scope_kind * What::KINDS + kind, scope, text))
    }

    fn shard(&self, id: u64) -> &RwLock<HashMap<u64, Mark>> {
        &self.shards[id as usize % SHARDS]
    }
}
