//! Tells readers from crawlers. Scrapers come from many addresses and look like browsers, but a reader has had hits in
//! the last minutes, and a scraper only misses.
//!
//! Both tables have a fixed size, and a client takes the entry of an older one. A mistake costs only a place in a queue.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::quality::RandomState;
use http::Method;

use crate::clock::Time;
use crate::origin::Standing;
use crate::policy::{Audience, Request, subscriber};
use crate::store::RecentKeys;

const ENTRIES: usize = 1 << 16;
/// Time is kept in steps of 2^16 ms, about a minute. A hit counts for this many of them.
const READER_STEPS: u64 = 10;
const STEP_MASK: u64 = (1 << 24) - 1;
/// A crawler gets a hit now and then too, so one hit covers only this many pages that miss.
const MISSES_FOR_A_HIT: u8 = 64;
/// A client with no hit is a newcomer for this many pages within `MISS_SECONDS`.
const NEWCOMERS_MISSES: u8 = 3;
const MISS_SECONDS: u64 = 600;

pub struct Readers {
    /// Its seed is random, so nobody can choose an address that takes another's entry.
    hasher: RandomState,
    /// Each has 32 bits of a client's hash, 24 of the step of its last hit, and 8 of its misses since.
    hits: Box<[AtomicU64]>,
    /// Kept apart, so that a swarm of any size pushes out no reader.
    misses: RecentKeys,
}

impl Default for Readers {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            hits: (0..ENTRIES).map(|_| 0.into()).collect(),
            misses: RecentKeys::new(ENTRIES, MISS_SECONDS),
        }
    }
}

impl Readers {
    /// True if it was news, which is about once a minute for a client that only hits. Otherwise nothing is written.
    #[inline]
    pub fn note_hit(&self, site: usize, client: IpAddr, now: Time) -> bool {
        let hash = self.hash(site, client);
        let entry = &self.hits[hash as usize % ENTRIES];
        let noted = hash >> 32 << 32 | step(now) << 8;
        let is_news = entry.load(Relaxed) != noted;
        if is_news {
            entry.store(noted, Relaxed);
        }
        is_news
    }

    /// Counts a request that memory could not answer, and gives its standing.
    pub fn note_miss(&self, site: usize, request: &Request, now: Time) -> Standing {
        let hash = self.hash(site, request.arrival.client);
        let is_for_page = matches!(request.method, Method::GET | Method::HEAD)
            && request.upgrade.is_none()
            && !request.has_asset_extension();
        let spend = |entry| is_reader(entry, hash, now).then(|| entry + u64::from(is_for_page));
        if self.hits[hash as usize % ENTRIES].fetch_update(Relaxed, Relaxed, spend).is_ok() {
            Standing::Reader
        } else if !is_for_page {
            Standing::NotForPage
        } else if request.audience >= Audience::Session || self.misses.add(hash, 1, now) <= NEWCOMERS_MISSES {
            Standing::Newcomer
        } else {
            Standing::Crawler
        }
    }

    #[inline]
    fn hash(&self, site: usize, client: IpAddr) -> u64 {
        let bits = match subscriber(client) {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
        };
        self.hasher.hash_one((site, bits))
    }
}

fn is_reader(entry: u64, hash: u64, now: Time) -> bool {
    let age = step(now).wrapping_sub(entry >> 8) & STEP_MASK;
    // Another thread may have noted a hit in the step after this request's.
    let is_recent = age < READER_STEPS || age == STEP_MASK;
    entry >> 32 == hash >> 32 && is_recent && (entry as u8) < MISSES_FOR_A_HIT
}

#[inline]
fn step(now: Time) -> u64 {
    now.0 >> 16 & STEP_MASK
}
