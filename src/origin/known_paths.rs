//! The paths of a site that have answered below 400, in Bloom filters. They decide only how long a request waits for
//! the origin, so a wrong answer costs nothing but time.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use fastbloom::BloomFilter;
use foldhash::quality::RandomState;
use parking_lot::RwLock;

/// A small site needs only the first filter. Each later one holds four times as many paths, up to `LARGEST`.
const SMALLEST: usize = 1 << 12;
const LARGEST: usize = 1 << 18;
/// The oldest filter is then dropped, so a site that answers every path well cannot make them grow without end.
const MAX_FILTERS: usize = 5;
const FALSE_POSITIVES: f64 = 0.001;

#[derive(Default)]
pub struct KnownPaths {
    /// Its seed is random, so a scanner cannot work out which made-up paths would pass.
    hasher: RandomState,
    /// Newest first.
    filters: RwLock<VecDeque<Filter>>,
}

struct Filter {
    bits: BloomFilter,
    paths: usize,
    capacity: usize,
}

impl KnownPaths {
    pub fn contains(&self, path: &str) -> bool {
        let hash = self.hasher.hash_one(path);
        self.filters.read().iter().any(|filter| filter.bits.contains_hash(hash))
    }

    /// It goes in the newest filter even if an older one has it, so that a path in use is never forgotten.
    pub fn insert(&self, path: &str) {
        let hash = self.hasher.hash_one(path);
        if self.filters.read().front().is_some_and(|newest| newest.bits.contains_hash(hash)) {
            return;
        }
        let mut filters = self.filters.write();
        if filters.front().is_none_or(|newest| newest.paths >= newest.capacity) {
            let capacity = filters.front().map_or(SMALLEST, |newest| LARGEST.min(4 * newest.capacity));
            let bits = BloomFilter::with_false_pos(FALSE_POSITIVES).expected_items(capacity);
            filters.truncate(MAX_FILTERS - 1);
            filters.push_front(Filter { bits, paths: 0, capacity });
        }
        filters[0].bits.insert_hash(hash);
        filters[0].paths += 1;
    }
}

#[test]
fn a_large_site_is_known_whole_and_few_other_paths_pass() {
    let known = KnownPaths::default();
    let pages = || (0..50_000).map(|page| format!("/page/{page}"));
    pages().for_each(|path| known.insert(&path));
    assert!(pages().all(|path| known.contains(&path)));
    assert!(pages().filter(|path| known.contains(&format!("{path}.php"))).count() < 250);
}
