//! The names of the cookies that a site's origins have set. An origin reads what it sets, so a request with such a cookie
//! takes no stranger's page.
//!
//! They are kept in a Bloom filter, which has a fixed size and takes no lock. It never forgets a name. With thousands of
//! names it begins to claim others too, which only costs hits.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const WORDS: usize = 512;

/// For each site's name, the positions of the bits that are set. A disk keeps it, and the nodes of a cluster exchange it.
pub type CookieNameBits = BTreeMap<String, Vec<u16>>;

#[derive(Default)]
pub struct CookieNames {
    words: OnceLock<Box<[AtomicU64; WORDS]>>,
    bits_set: AtomicU64,
}

impl CookieNames {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.get().is_none()
    }

    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        self.words
            .get()
            .is_some_and(|words| positions(name).into_iter().all(|position| is_set(words, position)))
    }

    pub fn insert(&self, name: &[u8]) {
        self.add(&positions(name));
    }

    pub fn add(&self, positions: &[u16]) {
        for &position in positions {
            let words = self.words.get_or_init(|| Box::new([const { AtomicU64::new(0) }; WORDS]));
            if !is_set(words, position) {
                let (word, bit) = locate(position);
                words[word].fetch_or(bit, Relaxed);
                self.bits_set.fetch_add(1, Relaxed);
            }
        }
    }

    /// It rises with each new name.
    pub fn version(&self) -> u64 {
        self.bits_set.load(Relaxed)
    }

    pub fn positions(&self) -> Vec<u16> {
        let Some(words) = self.words.get() else { return vec![] };
        (0..WORDS as u16 * 64).filter(|position| is_set(words, *position)).collect()
    }
}

/// Part of the disk format.
#[inline]
fn positions(name: &[u8]) -> [u16; 2] {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = name.as_chunks();
    let hash = words.iter().fold(name.len() as u64, |hash, word| mix(hash, u64::from_be_bytes(*word)));
    let hash = mix(hash, rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)));
    [(hash >> 49) as u16, (hash >> 34) as u16 & 0x7fff]
}

#[inline]
fn locate(position: u16) -> (usize, u64) {
    (usize::from(position / 64) % WORDS, 1 << (position % 64))
}

#[inline]
fn is_set(words: &[AtomicU64; WORDS], position: u16) -> bool {
    let (word, bit) = locate(position);
    words[word].load(Relaxed) & bit != 0
}

#[test]
fn a_name_is_never_forgotten_and_few_others_are_claimed() {
    let names = CookieNames::default();
    (0..1000).for_each(|number| names.insert(format!("state_{number}").as_bytes()));
    let copy = CookieNames::default();
    copy.add(&names.positions());
    let count =
        |prefix| (0..1000).filter(|number| copy.contains(format!("{prefix}_{number}").as_bytes())).count();
    assert_eq!(count("state"), 1000);
    assert!(count("other") < 20, "{}", count("other"));
}
