//! What the last stranger's fetch of a URL showed. It outlasts the copy, so that after a purge a crowd with cookies costs
//! one fetch. Losing a note costs one more fetch, and never changes who gets what.

use crate::clock::Time;
use crate::policy::{Audience, Request};
use crate::store::RecentKeys;

const SLOTS: usize = 1 << 16;
const SHARED_SECONDS: u64 = 90 * 86_400;
const REFUSED_SECONDS: u64 = 120;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sharing {
    #[default]
    Unknown,
    /// The copy could be taken by this audience, and by those less personal.
    UpTo(Audience),
    /// The stranger was refused, or got something that is not stored.
    Refused,
}

pub struct SharingNotes {
    shared: RecentKeys,
    refused: RecentKeys,
}

impl Default for SharingNotes {
    fn default() -> Self {
        Self {
            shared: RecentKeys::new(SLOTS, SHARED_SECONDS),
            refused: RecentKeys::new(SLOTS, REFUSED_SECONDS),
        }
    }
}

impl SharingNotes {
    /// `sequence` is the ledger's. Any purge ends a refusal, since the page may just have been published.
    pub fn get(&self, request: &Request, sequence: u64, now: Time) -> Sharing {
        let key = request.variant_bits();
        if self.refused.count(key, now) == Some(sequence as u8) {
            return Sharing::Refused;
        }
        let widest = self.shared.count(key, now).and_then(|index| Audience::ALL.get(usize::from(index)));
        widest.map_or(Sharing::Unknown, |audience| Sharing::UpTo(*audience))
    }

    pub fn note_shared(&self, request: &Request, widest: Audience, now: Time) {
        self.refused.remove(request.variant_bits());
        self.shared.set(request.variant_bits(), widest as u8, now);
    }

    pub fn note_refused(&self, request: &Request, sequence: u64, now: Time) {
        self.shared.remove(request.variant_bits());
        self.refused.set(request.variant_bits(), sequence as u8, now);
    }
}
