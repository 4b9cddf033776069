//! A cache that holds no bodies, and only counts its misses. It evicts and admits as `Pool` does.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashlink::LinkedHashMap;

use crate::clock::Time;
use crate::config::Eviction;
use crate::store::offered::Offered;

/// As in moka: counts stop here, and are halved after this many have been added for each entry, or in a small cache
/// after a fixed number.
const MAX_FREQUENCY: u8 = 15;
const ADDITIONS_PER_ENTRY: f64 = 2.5;
const LEAST_ADDITIONS: f64 = 1280.0;

/// One use of an object, whether the real cache had it or has just fetched it.
#[derive(Clone, Copy)]
pub struct Use {
    /// Evenly spread bits that tell it from other objects.
    pub id: u64,
    pub weight: u32,
    pub time: Time,
    /// Seconds for which a new copy is fresh, and for which it may be served at all.
    pub fresh: u32,
    pub usable: u32,
    /// A slice takes room, but is no visitor's request.
    pub is_request: bool,
}

pub struct Miniature {
    capacity: u64,
    /// The least recently used first, each with its weight and the time that it was fetched.
    entries: LinkedHashMap<u64, (u32, Time), RandomState>,
    used: u64,
    admission: Option<Admission>,
}

/// TinyLFU.
struct Admission {
    frequencies: HashMap<u32, u8>,
    additions: usize,
    offered: Offered,
}

impl Miniature {
    pub fn new(capacity: u64, eviction: Eviction) -> Self {
        let admission = (eviction == Eviction::TinyLfu).then(|| Admission {
            frequencies: HashMap::default(),
            additions: 0,
            offered: Offered::new(capacity, 1),
        });
        Self { capacity, entries: LinkedHashMap::default(), used: 0, admission }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn is_half_full(&self) -> bool {
        self.used > self.capacity / 2
    }

    /// True for a hit.
    pub fn access(&mut self, used: Use) -> bool {
        if self.is_half_full()
            && let Some(admission) = &mut self.admission
        {
            admission.count(used.id, self.entries.len());
        }
        let stored = self.remove(used.id);
        let age = stored.map(|fetched| used.time.since(fetched).as_secs());
        if stored.is_some() || self.admits(used) {
            let fetched = stored.filter(|_| age < Some(used.fresh.into())).unwrap_or(used.time);
            self.entries.insert(used.id, (used.weight, fetched));
            self.used += u64::from(used.weight);
            self.evict();
        }
        age.is_some_and(|age| age < used.usable.into())
    }

    /// Returns when it was fetched, if it was there.
    pub fn remove(&mut self, id: u64) -> Option<Time> {
        let (weight, fetched) = self.entries.remove(&id)?;
        self.used -= u64::from(weight);
        Some(fetched)
    }

    /// Goes on with half of its keys, in half of its room. It then sees one key in `one_in`.
    pub fn halve(&mut self, one_in: u64, stays: impl Fn(u64) -> bool) {
        self.entries.retain_with_order(|id, _| stays(*id));
        self.entries.shrink_to_fit();
        self.used = self.entries.values().map(|(weight, _)| u64::from(*weight)).sum();
        self.capacity /= 2;
        self.admission
            .iter_mut()
            .for_each(|admission| admission.offered = Offered::new(self.capacity, one_in));
        self.evict();
    }

    fn admits(&self, newcomer: Use) -> bool {
        let weight = u64::from(newcomer.weight);
        let Some(admission) = &self.admission else { return weight <= self.capacity };
        let is_repeated = admission.offered.is_repeated(newcomer.id, weight);
        if is_repeated || self.used + weight <= self.capacity {
            return weight <= self.capacity;
        }
        let frequency = admission.frequency(newcomer.id);
        let mut freed = 0;
        let mut theirs = 0;
        for (victim, (victims_weight, _)) in &self.entries {
            (freed, theirs) = (freed + u64::from(*victims_weight), theirs + admission.frequency(*victim));
            if theirs >= frequency || freed >= weight {
                return theirs < frequency;
            }
        }
        false
    }

    fn evict(&mut self) {
        while self.used > self.capacity
            && let Some((_, (weight, _))) = self.entries.pop_front()
        {
            self.used -= u64::from(weight);
        }
    }
}

impl Admission {
    fn frequency(&self, id: u64) -> u32 {
        self.frequencies.get(&(id as u32)).copied().unwrap_or(0).into()
    }

    fn count(&mut self, id: u64, entries: usize) {
        let frequency = self.frequencies.entry(id as u32).or_default();
        if *frequency < MAX_FREQUENCY {
            (*frequency, self.additions) = (*frequency + 1, self.additions + 1);
        }
        if self.additions as f64 >= LEAST_ADDITIONS.max(ADDITIONS_PER_ENTRY * entries as f64) {
            self.frequencies.values_mut().for_each(|frequency| *frequency /= 2);
            self.frequencies.retain(|_, frequency| *frequency > 0);
            self.additions /= 2;
        }
    }
}
