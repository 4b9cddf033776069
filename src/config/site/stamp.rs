//! The stamp: a digest of a site's settings that say which responses may be stored at all, and for whom. A stored copy
//! does not show whether those would let it in today. So when they change, each copy is fetched again.

use crate::config::{Route, Stamp};

impl Stamp {
    /// No settings have this one.
    pub const UNSAFE: Self = Self(1);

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
            for name in route.assume_vary.iter().flatten() {
                note("assume_vary", name.to_string());
            }
            if let Some(ttl) = route.lifetimes.untagged_max_ttl {
                note("untagged_max_ttl", ttl.as_millis().to_string());
            }
        }
        settings.sort();
        settings.dedup();
        Self((crc32fast::hash(settings.join("\n").as_bytes()) as u16).max(2))
    }

    /// The stamp of one route, on a site that has this one.
    pub fn for_route(self, route: &Route) -> Self {
        if route.share_personal { Self((!self.0).max(2)) } else { self }
    }
}
