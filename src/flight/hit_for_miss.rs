//! Hit-for-miss: a short-lived note that a URL's last response could not be shared. While it is set,
//! requests for the URL do not wait for each other. Losing a note only costs one wait.

use crate::clock::Time;
use crate::policy::{Audience, Request};
use crate::store::RecentKeys;

const SLOTS: usize = 1 << 15;
const LIFETIME_SECONDS: u64 = 30;

pub struct HitForMiss(RecentKeys);

impl Default for HitForMiss {
    fn default() -> Self {
        Self(RecentKeys::new(SLOTS, LIFETIME_SECONDS))
    }
}

impl HitForMiss {
    /// Sets it for the request's own audience, since a logged-in visitor's page says nothing of the public one.
    pub fn set(&self, request: &Request, now: Time) {
        self.0.renew(key(request, request.audience), now);
    }

    pub fn is_set(&self, request: &Request, now: Time) -> bool {
        self.0.contains(key(request, request.audience), now)
    }

    /// Clears it for the request's audience and those less personal.
    pub fn clear(&self, request: &Request) {
        for audience in Audience::ALL {
            if audience <= request.audience {
                self.0.remove(key(request, audience));
            }
        }
    }
}

fn key(request: &Request, audience: Audience) -> u64 {
    request.variant_bits().wrapping_add(audience as u64)
}
