//! How personal a request is. The store holds only what a stranger could have fetched, since neither an origin's headers
//! nor a list of sessions can be trusted to say which pages are personal.

use http::{HeaderMap, HeaderName, header};
use serde::{Deserialize, Serialize};

use super::cookies::{self, Kind};
use super::header_kind::HeaderKind;
use crate::config::Route;
use crate::observe::Reason;

/// From the least personal to the most. `FreshnessInfo::expiry_for` says which copies each may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Audience {
    /// It has no credentials, and no cookies but keyed ones and trackers.
    Stranger,
    /// A stranger with an unusual header, under `ttl_only_for_usual_requests`.
    Unusual,
    /// It has a cookie of which nothing is known.
    Cookie,
    /// It has a cookie that is named like a session, or that the origin has set.
    Session,
    Credentials,
}

impl Audience {
    pub const ALL: [Self; 5] =
        [Self::Stranger, Self::Unusual, Self::Cookie, Self::Session, Self::Credentials];

    #[inline]
    pub fn is_personal(self) -> bool {
        self >= Self::Cookie
    }

    /// Whether the answer to such a request is for that request alone.
    #[inline]
    pub fn keeps_own_answer(self, route: &Route) -> bool {
        self.is_personal() && !route.share_personal
    }

    /// What `Cache-Status` says of such an answer.
    pub fn reason(self) -> Reason {
        if self == Self::Credentials { Reason::Authorization } else { Reason::RequestCookie }
    }

    /// By a request's cookies alone. `was_set` says whether the origin has set a cookie of some name, and so reads it.
    #[inline(never)]
    pub fn by_cookies(headers: &HeaderMap, route: &Route, was_set: impl Fn(&[u8]) -> bool) -> Self {
        let mut audience = Self::Stranger;
        for name in cookies::Names::of(headers) {
            match cookies::kind(name, &route.keying) {
                Kind::Keyed | Kind::Tracker => {}
                Kind::Consent if !was_set(name) => {}
                Kind::Unknown if !was_set(name) => audience = Self::Cookie,
                _ if cookies::is_no_session(name, &route.keying) => audience = Self::Cookie,
                Kind::Session | Kind::Consent | Kind::Unknown => return Self::Session,
            }
        }
        audience
    }

    /// For a request that is not personal.
    #[inline]
    pub(super) fn by_headers(headers: &HeaderMap, route: &Route) -> Self {
        let is_unusual = route.lifetimes.only_for_usual_requests && has_unusual_header(headers, route);
        if is_unusual { Self::Unusual } else { Self::Stranger }
    }
}

pub fn is_credential(name: &HeaderName, route: &Route) -> bool {
    let keying = &route.keying;
    // A bucket is sent none of the visitor's own headers.
    let is_guessed = || {
        HeaderKind::of(name) == HeaderKind::Credential
            && !keying.headers.contains(name)
            && route.upstream.s3.is_none()
    };
    name == header::AUTHORIZATION || keying.credential_headers.contains(name) || is_guessed()
}

/// Whether a header that is in no key may have chosen the response.
pub fn has_unusual_header(headers: &HeaderMap, route: &Route) -> bool {
    route.upstream.s3.is_none()
        && headers
            .keys()
            .any(|name| HeaderKind::of(name) == HeaderKind::Unusual && !route.keying.headers.contains(name))
}
