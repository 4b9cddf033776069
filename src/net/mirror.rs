//! Copies of hot large bodies in one memory file, which Linux sends without copying them again.
//!
//! A mirror is found by the address of the bytes that are being written. It keeps those bytes alive, so
//! the address can mean nothing else, and its part of the file never changes. What is sent is decided elsewhere: a
//! purged body's mirror stays until it is idle, but no later request is given the bytes that lead to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;

use super::memory_file::{Extent, MemoryFile};

/// A mirror takes a second system call, which a short copy would not repay. The figure is an estimate.
const MIN_LENGTH: usize = 32 << 10;
const RESPONSES_PER_SAMPLE: u8 = 8;
const MAX_IDLE_TICKS: u32 = 100;
/// The same, while other pieces are waiting for room.
const MAX_IDLE_TICKS_IF_CROWDED: u32 = 5;
/// The most mirrors, and the most pieces that are remembered as seen.
const MAX_PIECES: usize = 4096;
/// Once this much waits to be mirrored, no more is taken until the next tick.
const MAX_COPIED_IN_A_TICK: usize = 32 << 20;

#[derive(Default)]
pub struct Mirrors {
    by_address: ArcSwap<BTreeMap<usize, Arc<Mirror>>>,
    samples: Mutex<Samples>,
    file: Mutex<MemoryFile>,
}

#[derive(Default)]
struct Samples {
    /// Digests of the pieces that have been sampled once. They keep no bytes alive.
    seen: HashSet<u64>,
    /// For how many ticks those have been collected.
    ticks: u32,
    /// Pieces that have been sampled again, by address.
    hot: BTreeMap<usize, Bytes>,
}

struct Mirror {
    piece: Bytes,
    extent: Extent,
    idle_turns: AtomicU32,
}

/// A place in the file.
pub struct Mirrored {
    mirror: Arc<Mirror>,
    pub offset: u64,
}

impl Mirrors {
    /// Hears of a whole body that is about to be sent where a mirror could be used. It never waits.
    pub fn notice(&self, pieces: &[Bytes]) {
        if pieces.first().is_some_and(|piece| piece.len() >= MIN_LENGTH)
            && fastrand::u8(..RESPONSES_PER_SAMPLE) == 0
        {
            self.sample(pieces);
        }
    }

    fn sample(&self, pieces: &[Bytes]) {
        let Some(mut samples) = self.samples.try_lock() else { return };
        let mut waiting: usize = samples.hot.values().map(Bytes::len).sum();
        for piece in pieces.iter().filter(|piece| piece.len() >= MIN_LENGTH) {
            if let Some(place) = self.find(piece) {
                place.mirror.idle_turns.store(0, Relaxed);
                continue;
            }
            // The allocator gives an address to one body after another, so the first bytes are digested too.
            let address = piece.as_ptr().addr();
            let digest = samples.seen.hasher().hash_one((address, &piece[..64]));
            if samples.seen.remove(&digest) {
                if waiting < MAX_COPIED_IN_A_TICK {
                    waiting += piece.len();
                    samples.hot.insert(address, piece.clone());
                }
            } else if samples.seen.len() < MAX_PIECES {
                samples.seen.insert(digest);
            }
        }
    }

    /// Where the file holds the same bytes as `part`, if that is worth using.
    pub fn find(&self, part: &[u8]) -> Option<Mirrored> {
        (part.len() >= MIN_LENGTH).then_some(())?;
        let mirrors = self.by_address.load();
        let address = part.as_ptr().addr();
        let (start, mirror) = mirrors.range(..=address).next_back()?;
        let offset = address - start;
        (offset + part.len() <= mirror.piece.len())
            .then(|| Mirrored { mirror: mirror.clone(), offset: mirror.extent.start + offset as u64 })
    }

    /// One tick: drops what has gone unused, and mirrors what is hot, in at most `room` bytes. It blocks.
    pub fn tend(&self, room: u64) {
        let room = usize::try_from(room).unwrap_or(usize::MAX);
        let mut hot = std::mem::take(&mut self.samples.lock().hot);
        let before = self.by_address.load_full();
        hot.retain(|address, piece| piece.len() <= room && !before.contains_key(address));
        let wanted: usize = hot.values().map(Bytes::len).sum();

        let mut kept: Vec<_> =
            before.values().map(|mirror| (mirror.idle_turns.fetch_add(1, Relaxed), mirror)).collect();
        kept.sort_unstable_by_key(|(idle, _)| *idle);
        let mut used: usize = kept.iter().map(|(_, mirror)| mirror.extent.weight).sum();
        while let Some(&(idle, mirror)) = kept.last() {
            let is_crowded = used + wanted > room || kept.len() + hot.len() > MAX_PIECES;
            if used <= room && idle < if is_crowded { MAX_IDLE_TICKS_IF_CROWDED } else { MAX_IDLE_TICKS } {
                break;
            }
            used -= mirror.extent.weight;
            kept.pop();
        }
        let is_full = used + wanted > room - room / 8 || kept.len() + hot.len() >= MAX_PIECES;
        self.samples.lock().age(is_full);
        if hot.is_empty() && kept.len() == before.len() {
            return;
        }

        let mut mirrors: BTreeMap<_, _> =
            kept.into_iter().map(|(_, mirror)| (mirror.piece.as_ptr().addr(), mirror.clone())).collect();
        for (address, piece) in hot {
            if used + piece.len() <= room
                && mirrors.len() < MAX_PIECES
                && let Ok(extent) = self.file.lock().append(&piece)
                && used + extent.weight <= room
            {
                used += extent.weight;
                mirrors.insert(address, Arc::new(Mirror { piece, extent, idle_turns: 0.into() }));
            }
        }
        self.by_address.store(Arc::new(mirrors));
    }
}

impl Samples {
    /// To take another's place, a piece must be sampled twice in one tick. Otherwise pieces that are equally
    /// popular would be copied in and out without end.
    fn age(&mut self, is_full: bool) {
        self.ticks += 1;
        if is_full || self.ticks >= MAX_IDLE_TICKS {
            self.seen.clear();
            self.ticks = 0;
        }
    }
}

impl Mirrored {
    pub fn file(&self) -> &File {
        &self.mirror.extent.file
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const PIECE: usize = 2 * MIN_LENGTH;
    const AMPLE: usize = 1 << 30;

    fn piece() -> Bytes {
        vec![7; PIECE].into()
    }

    fn tick(mirrors: &Mirrors, room: usize, pieces: &[Bytes], times: usize) {
        (0..times).for_each(|_| mirrors.sample(pieces));
        mirrors.tend(room as u64);
    }

    #[test]
    fn only_what_is_seen_twice_is_mirrored_and_only_while_it_is_used() {
        let mirrors = Mirrors::default();
        let pieces = [piece()];
        for _ in 0..2 {
            tick(&mirrors, AMPLE, &pieces, 1);
            (1..MAX_IDLE_TICKS).for_each(|_| tick(&mirrors, AMPLE, &[], 0));
            assert!(pieces[0].is_unique());
        }
        (0..2 * MAX_IDLE_TICKS).for_each(|_| tick(&mirrors, AMPLE, &pieces, 1));
        assert!(mirrors.find(&pieces[0]).is_some());
        (0..MAX_IDLE_TICKS).for_each(|_| tick(&mirrors, AMPLE, &[], 0));
        assert!(pieces[0].is_unique());
    }

    #[test]
    fn a_mirror_that_is_seldom_used_gives_way_only_to_a_hot_piece() {
        let mirrors = Mirrors::default();
        let old = [piece()];
        let new = [piece()];
        tick(&mirrors, PIECE, &old, 2);
        (0..MAX_IDLE_TICKS_IF_CROWDED).for_each(|_| tick(&mirrors, PIECE, &new, 2));
        (0..10).for_each(|_| tick(&mirrors, PIECE, &new, 1));
        assert!(mirrors.find(&old[0]).is_some());
        tick(&mirrors, PIECE, &new, 2);
        assert!(mirrors.find(&old[0]).is_none() && mirrors.find(&new[0]).is_some());
    }

    #[test]
    fn only_bytes_that_lie_within_a_mirrored_piece_are_found() {
        let (mirrors, whole) = (Mirrors::default(), Bytes::from(vec![7; 4 * MIN_LENGTH]));
        let start = MIN_LENGTH;
        let end = 3 * MIN_LENGTH;
        tick(&mirrors, AMPLE, &[whole.slice(start..end)], 2);
        let offset = |part: &[u8]| mirrors.find(part).map(|place| place.offset);
        assert_eq!(offset(&whole[start..end]), Some(0));
        assert_eq!(offset(&whole[start + 5..end - 5]), Some(5));
        assert_eq!(offset(&whole[start - 1..end]), None);
        assert_eq!(offset(&whole[start..end + 1]), None);
        assert_eq!(offset(&whole[end..]), None);
    }

    #[test]
    fn mirrors_are_bounded_in_number() {
        // Pieces that overlap have addresses of their own, and spare the test's memory.
        let whole = Bytes::from(vec![7; MIN_LENGTH + 2 * MAX_PIECES]);
        let pieces = Vec::from_iter((0..MAX_PIECES + 500).map(|at| whole.slice(at..at + MIN_LENGTH)));
        let mirrors = Mirrors::default();
        // In as few ticks as may be, so that none is idle for long enough to give way.
        for batch in pieces.chunks(MAX_COPIED_IN_A_TICK / MIN_LENGTH) {
            tick(&mirrors, AMPLE, batch, 2);
        }
        assert_eq!(mirrors.by_address.load().len(), MAX_PIECES);
    }

    #[test]
    fn mirrors_follow_their_room_as_it_shrinks() {
        let mirrors = Mirrors::default();
        let pieces = Vec::from_iter((0..300).map(|_| piece()));
        for (room, expected) in [(AMPLE, 300), (3 * PIECE + 5, 3), (0, 0)] {
            tick(&mirrors, room, &pieces, 2);
            assert_eq!(pieces.iter().filter(|piece| !piece.is_unique()).count(), expected);
            assert_eq!(pieces.iter().filter(|piece| mirrors.find(piece).is_some()).count(), expected);
        }
    }
}
