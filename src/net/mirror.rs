//! Copies of hot large bodies in memory files, which Linux sends without copying them again.
//!
//! A mirror is found by the address of the bytes that are being written. It keeps those bytes alive, so
//! the address can mean nothing else, and its file never changes. What is sent is decided elsewhere: a
//! purged body's mirror stays until it is idle, but no later request is given the bytes that lead to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::Mutex;

/// A mirror takes a second system call, which a short copy would not repay. The figure is an estimate.
const MIN_LENGTH: usize = 32 << 10;
const RESPONSES_PER_SAMPLE: u8 = 8;
const MAX_IDLE_TURNS: u32 = 100;
/// The same, while other pieces are waiting for room.
const MAX_IDLE_TURNS_IF_CROWDED: u32 = 5;

pub struct Mirrors {
    /// The most bytes in files, and the most in samples.
    room: usize,
    /// Each takes a descriptor.
    max_files: usize,
    by_address: ArcSwap<BTreeMap<usize, Arc<Mirror>>>,
    /// Pieces sent since the last turn, and whether each was seen again.
    samples: Mutex<BTreeMap<usize, (Bytes, bool)>>,
}

struct Mirror {
    piece: Bytes,
    file: File,
    idle_turns: AtomicU32,
}

/// A place in a mirror's file.
pub struct Place {
    mirror: Arc<Mirror>,
    pub offset: u64,
}

impl Mirrors {
    pub fn new(room: u64, max_files: usize) -> Self {
        let room = room.try_into().unwrap_or(usize::MAX);
        Self { room, max_files, by_address: ArcSwap::default(), samples: Mutex::default() }
    }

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
        let mut free = self.room - samples.values().map(|(piece, _)| piece.len()).sum::<usize>();
        for piece in pieces.iter().filter(|piece| piece.len() >= MIN_LENGTH) {
            if let Some(place) = self.find(piece) {
                place.mirror.idle_turns.store(0, Relaxed);
            } else if let Some((_, again)) = samples.get_mut(&piece.as_ptr().addr()) {
                *again = true;
            } else if piece.len() <= free && samples.len() < self.max_files {
                free -= piece.len();
                samples.insert(piece.as_ptr().addr(), (piece.clone(), false));
            }
        }
    }

    /// Where a file holds the same bytes as `part`, if that is worth using.
    pub fn find(&self, part: &[u8]) -> Option<Place> {
        (part.len() >= MIN_LENGTH).then_some(())?;
        let (mirrors, address) = (self.by_address.load(), part.as_ptr().addr());
        let (start, mirror) = mirrors.range(..=address).next_back()?;
        let offset = address - start;
        (offset + part.len() <= mirror.piece.len())
            .then(|| Place { mirror: mirror.clone(), offset: offset as u64 })
    }

    /// One turn: mirrors what was sampled twice since the last, and drops what has gone unused. It blocks.
    pub fn tend(&self) {
        let mut hot = std::mem::take(&mut *self.samples.lock());
        hot.retain(|_, (_, again)| *again);
        let mut mirrors = BTreeMap::clone(&self.by_address.load());
        let pieces = mirrors.values().map(|mirror| &mirror.piece).chain(hot.values().map(|(piece, _)| piece));
        let crowded =
            mirrors.len() + hot.len() > self.max_files || pieces.map(Bytes::len).sum::<usize>() > self.room;
        let max_idle = if crowded { MAX_IDLE_TURNS_IF_CROWDED } else { MAX_IDLE_TURNS };
        mirrors.retain(|_, mirror| mirror.idle_turns.fetch_add(1, Relaxed) < max_idle);
        let mut free = self.room - mirrors.values().map(|mirror| mirror.piece.len()).sum::<usize>();
        for (address, (piece, _)) in hot {
            if piece.len() <= free
                && mirrors.len() < self.max_files
                && let Ok(file) = memory_file().and_then(|mut file| file.write_all(&piece).map(|()| file))
            {
                free -= piece.len();
                mirrors.insert(address, Arc::new(Mirror { piece, file, idle_turns: 0.into() }));
            }
        }
        self.by_address.store(Arc::new(mirrors));
    }
}

impl Place {
    pub fn file(&self) -> &File {
        &self.mirror.file
    }
}

#[cfg(target_os = "linux")]
fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("selvedge-mirror", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn memory_file() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const MAX_FILES: usize = 256;

    fn piece() -> Bytes {
        vec![7; 2 * MIN_LENGTH].into()
    }

    fn turn(mirrors: &Mirrors, pieces: &[Bytes], times: usize) {
        (0..times).for_each(|_| mirrors.sample(pieces));
        mirrors.tend();
    }

    #[test]
    fn only_what_is_seen_twice_in_a_turn_is_mirrored_and_only_while_it_is_used() {
        let (mirrors, pieces) = (Mirrors::new(1 << 20, MAX_FILES), [piece()]);
        (0..3).for_each(|_| turn(&mirrors, &pieces, 1));
        assert!(mirrors.find(&pieces[0]).is_none());
        turn(&mirrors, &pieces, 2);
        (0..2 * MAX_IDLE_TURNS).for_each(|_| turn(&mirrors, &pieces, 1));
        assert!(mirrors.find(&pieces[0]).is_some());
        (0..MAX_IDLE_TURNS).for_each(|_| mirrors.tend());
        assert!(pieces[0].is_unique());
    }

    #[test]
    fn a_mirror_that_is_seldom_used_gives_way_to_a_hot_piece() {
        let (mirrors, old, new) = (Mirrors::new(2 * MIN_LENGTH as u64, MAX_FILES), [piece()], [piece()]);
        turn(&mirrors, &old, 2);
        (0..MAX_IDLE_TURNS_IF_CROWDED).for_each(|_| turn(&mirrors, &new, 2));
        assert!(mirrors.find(&old[0]).is_some());
        turn(&mirrors, &new, 2);
        assert!(mirrors.find(&old[0]).is_none() && mirrors.find(&new[0]).is_some());
    }

    #[test]
    fn only_bytes_that_lie_within_a_mirrored_piece_are_found() {
        let (mirrors, whole) = (Mirrors::new(1 << 20, MAX_FILES), Bytes::from(vec![7; 4 * MIN_LENGTH]));
        let (start, end) = (MIN_LENGTH, 3 * MIN_LENGTH);
        turn(&mirrors, &[whole.slice(start..end)], 2);
        let offset = |part: &[u8]| mirrors.find(part).map(|place| place.offset);
        assert_eq!(offset(&whole[start..end]), Some(0));
        assert_eq!(offset(&whole[start + 5..end - 5]), Some(5));
        assert_eq!(offset(&whole[start - 1..end]), None);
        assert_eq!(offset(&whole[start..end + 1]), None);
        assert_eq!(offset(&whole[end..]), None);
    }

    #[test]
    fn mirrors_are_bounded_in_bytes_and_in_number() {
        for (room, expected) in [(7 * MIN_LENGTH as u64, 3), (u64::MAX, MAX_FILES)] {
            let (mirrors, pieces) =
                (Mirrors::new(room, MAX_FILES), Vec::from_iter((0..300).map(|_| piece())));
            (0..2).for_each(|_| turn(&mirrors, &pieces, 2));
            assert_eq!(pieces.iter().filter(|piece| !piece.is_unique()).count(), expected);
            assert_eq!(pieces.iter().filter(|piece| mirrors.find(piece).is_some()).count(), expected);
        }
    }
}
