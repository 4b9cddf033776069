//! The stamp: a digest of a site's settings that say which responses may be stored at all, and for whom. A stored copy
//! does not show whether those would let it in today. So when they change, each copy is fetched again.

use crate::config::matching::condition::Condition;
use crate::config::matching::test::{Field, Test};
use crate::config::{Route, Stamp};

impl Stamp {
    /// No settings have this one.
    pub const UNSAFE: Self = Self(1);
    /// Nor this one. It is for a copy that was stored without a stamp, and that a preset's lifetime must not keep.
    pub const UNSAFE_UNDER_PRESET: Self = Self(2);
    const FIRST_OF_SETTINGS: u16 = 3;

    /// `routes` are all of one site, since the bypass of any of them may hold for a path of another.
    pub fn of(routes: &[Route]) -> Self {
        let shares_personal = routes.iter().any(|route| route.share_personal);
        let mut settings = vec![];
        for route in routes {
            let mut note = |key: &str, value: String| settings.push(format!("{key} {value}"));
            for pattern in route.bypass.headers.iter().flatten() {
                note("bypass_headers", pattern.to_string());
            }
            // Otherwise no fetch for the store has a cookie that is not in its key.
            for pattern in route.bypass.cookies.iter().flatten().filter(|_| shares_personal) {
                note("bypass_cookies", pattern.to_string());
            }
            if route.bypass.always == Some(true)
                && reads_what_no_key_has(&route.matcher.condition, shares_personal)
            {
                note("bypass", route.matcher.identity());
            }
            for name in route.assume_vary.iter().flatten() {
                note("assume_vary", name.to_string());
            }
            if let Some(ttl) = route.lifetimes.untagged_max_ttl {
                note("untagged_max_ttl", ttl.as_millis().to_string());
            }
        }
        settings.sort();
        settings.dedup();
        Self((crc32fast::hash(settings.join("\n").as_bytes()) as u16).max(Self::FIRST_OF_SETTINGS))
    }

    /// The stamp of one route, on a site that has this one.
    pub fn for_route(self, route: &Route) -> Self {
        if route.share_personal { Self((!self.0).max(Self::FIRST_OF_SETTINGS)) } else { self }
    }
}

/// Whether a request that it now keeps from the cache may have left a copy that others get.
fn reads_what_no_key_has(condition: &Condition, shares_personal: bool) -> bool {
    condition.tests().any(|test| match test {
        Test::Client(_) | Test::Text(Field::Header(_), _) => true,
        Test::Text(Field::Cookie(_), _) => shares_personal,
        _ => false,
    })
}
