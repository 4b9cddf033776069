//! The sets of tags that have lately covered a stored page. Their purges have removed those pages, so a second delivery
//! about the same entry finds none, though the origin does use its tags.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::clock::Time;
use crate::purge::Purge;

const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub struct Reached {
    hasher: foldhash::quality::RandomState,
    until: Mutex<HashMap<u64, Time>>,
}

impl Reached {
    pub fn has(&self, purge: &Purge, now: Time) -> bool {
        self.until.lock().get(&self.id_of(purge)).is_some_and(|until| now < *until)
    }

    pub fn note(&self, purge: &Purge, now: Time) {
        let mut until = self.until.lock();
        until.retain(|_, until| now < *until);
        if until.len() < MAX_KEPT {
            until.insert(self.id_of(purge), now + KEPT_FOR);
        }
    }

    fn id_of(&self, purge: &Purge) -> u64 {
        self.hasher.hash_one((&purge.site, &purge.tags))
    }
}
