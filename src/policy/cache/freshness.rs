//! When a stored response may be used. Its terms are worked out once, when it is stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::config::Lifetimes;
use crate::observe::Reason;
use crate::policy::{Audience, Request};

/// Part of the disk format, so a new field needs a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FreshnessInfo {
    /// When its age was zero.
    pub born: Time,
    pub received: Time,
    pub expires: Time,
    /// When it expires for requests with cookies or credentials; zero if they may never have it.
    pub expires_for_known: Time,
    /// Seconds past expiry in which it may be served while it is refreshed,
    pub while_revalidating: u32,
    /// or in place of a server error,
    pub on_error: u32,
    /// or when the origin gives no answer.
    pub on_outage: u32,
    pub fetch_millis: u32,
    pub source: LifetimeBasis,
    pub shared_with_credentials: bool,
    pub forbids_stale: bool,
    pub immutable: bool,
    pub no_transform: bool,
    /// Its `Cache-Control` limits what clients may keep, which `browser_ttl` must not lift.
    pub restricts_clients: bool,
}

/// What gave a response its lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LifetimeBasis {
    SurrogateControl,
    CdnCacheControl,
    SMaxage,
    MaxAge,
    Expires,
    NoCache,
    LastModified,
    Ttl,
    DefaultTtl,
    StatusTtl,
    NegativeTtl,
    MaxTtl,
    ErrorCap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Fresh,
    /// Serve it, and refresh it in the background.
    WhileRevalidating,
    /// Soft-purged, but fetched too recently to be fetched again.
    Held,
    /// Ask the origin first.
    Revalidate,
}

/// A response's terms as they stand for one audience, given any soft purge.
#[derive(Clone, Copy)]
pub struct Freshness<'a> {
    terms: &'a FreshnessInfo,
    expires: Time,
    soft_purged: Option<Time>,
}

impl FreshnessInfo {
    pub fn admits(&self, audience: Audience) -> bool {
        match audience {
            Audience::Anonymous => true,
            Audience::Cookie => self.expires_for_known > Time(0),
            Audience::Credentials => self.expires_for_known > Time(0) && self.shared_with_credentials,
        }
    }

    pub fn freshness(&self, audience: Audience, soft_purged: Option<Time>) -> Freshness<'_> {
        let expires = if audience == Audience::Anonymous { self.expires } else { self.expires_for_known };
        Freshness { terms: self, expires, soft_purged }
    }

    pub fn age(&self, now: Time) -> u64 {
        now.since(self.born).as_secs().min(1 << 31)
    }

    /// When the request for it was sent.
    pub fn requested(&self) -> Time {
        self.received - Duration::from_millis(self.fetch_millis.into())
    }
}

impl Freshness<'_> {
    pub fn use_for(&self, request: &Request, lifetimes: &Lifetimes, now: Time) -> Use {
        let fresh = self.is_fresh(now);
        if request
            .max_age
            .is_some_and(|limit| !fresh || (now.since(self.terms.born) >= limit && !self.terms.immutable))
        {
            Use::Revalidate
        } else if fresh {
            Use::Fresh
        } else if now < self.expires.min(self.terms.received + lifetimes.min_refetch_interval)
            && !lifetimes.min_refetch_interval.is_zero()
            && !self.terms.forbids_stale
        {
            Use::Held
        } else if self.is_within(self.terms.while_revalidating, now) {
            Use::WhileRevalidating
        } else {
            Use::Revalidate
        }
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        // Compared with no clock, a soft purge holds even if the clock is set back.
        self.soft_purged.is_none() && now < self.expires && self.expires > self.terms.born
    }

    /// Whether it may be served when the origin has failed for `reason`.
    pub fn survives(&self, reason: Reason, now: Time) -> bool {
        let window = if reason == Reason::OriginError { self.terms.on_error } else { self.terms.on_outage };
        let at_any_age = reason == Reason::Maintenance && !self.terms.forbids_stale;
        at_any_age || self.is_fresh(now) || self.is_within(window.max(self.terms.while_revalidating), now)
    }

    /// Seconds until it is stale, rounded so that a fresh copy's age and ttl add up to its lifetime.
    pub fn ttl(&self, now: Time) -> i64 {
        let stale_from = self.stale_from().0;
        match stale_from.checked_sub(now.0) {
            Some(left) => left.div_ceil(1000) as i64,
            None => -(((now.0 - stale_from) / 1000) as i64),
        }
    }

    /// Whether expiry is so near, for the time that a fetch takes, that `refreshes_early` may hold.
    pub fn nears_expiry(&self, beta: f64, now: Time) -> bool {
        let left = self.expires.0.saturating_sub(now.0);
        // Beyond twelve fetch times the chance is below one in 100,000.
        (left as f64) < f64::from(self.terms.fetch_millis) * beta * 12.0
            && left < now.0.saturating_sub(self.terms.received.0)
    }

    /// XFetch (Vattani, Chierichetti and Lowenstein, 2015). `draw` is uniform in (0, 1].
    pub fn refreshes_early(&self, beta: f64, draw: f64, now: Time) -> bool {
        now.0 as f64 - f64::from(self.terms.fetch_millis) * beta * draw.ln() >= self.expires.0 as f64
    }

    fn stale_from(&self) -> Time {
        self.soft_purged.map_or(self.expires, |purged| purged.min(self.expires))
    }

    fn is_within(&self, window: u32, now: Time) -> bool {
        window > 0 && now < self.stale_from() + Duration::from_secs(window.into())
    }
}

impl LifetimeBasis {
    /// Whether the lifetime counts from the response's birth, not from its receipt.
    pub fn is_the_origins(self) -> bool {
        !matches!(
            self,
            Self::Ttl
                | Self::DefaultTtl
                | Self::StatusTtl
                | Self::NegativeTtl
                | Self::MaxTtl
                | Self::ErrorCap
        )
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::SurrogateControl => "the origin's Surrogate-Control",
            Self::CdnCacheControl => "the origin's CDN-Cache-Control",
            Self::SMaxage => "s-maxage in the origin's Cache-Control",
            Self::MaxAge => "max-age in the origin's Cache-Control",
            Self::Expires => "the origin's Expires",
            Self::NoCache => "no-cache in the origin's Cache-Control",
            Self::LastModified => "a guess: a tenth of the time since Last-Modified, at most 10 minutes",
            Self::Ttl => "the `ttl` setting",
            Self::DefaultTtl => "the `default_ttl` setting",
            Self::StatusTtl => "the `status_ttl` setting",
            Self::NegativeTtl => "the `negative_ttl` setting",
            Self::MaxTtl => "the `max_ttl` setting, which is shorter than what was given",
            Self::ErrorCap => "the cap on errors' lifetimes (`max_404_ttl` or `max_5xx_ttl`)",
        }
    }
}
