//! When a stored response may be used. Its terms are worked out once, when it is stored.

use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::config::{Lifetimes, Route};
use crate::observe::Reason;
use crate::policy::{Audience, Request};

/// Part of the disk format, so a new field needs a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FreshnessInfo {
    /// When its age was zero.
    pub born: Time,
    pub received: Time,
    pub expires: Time,
    /// When it expires by the origin's own lifetime; zero if the origin gave none.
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
    #[serde(default)]
    pub kind: ResponseKind,
    /// The entry of `on_response` that applies to it, counted from 1. Zero is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub on_response: u8,
}

/// What decides, beside its lifetime, which personal requests may take a stranger's copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResponseKind {
    /// A redirect or an error. It may be what a stranger gets in place of the page.
    #[default]
    NoSuccess,
    Success,
    /// A style, script, image, font or media file that has a lifetime, or any file of a root.
    Asset,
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
    Validators,
    ForceTtl,
    OnResponse,
    Ttl,
    DefaultTtl,
    StatusTtl,
    NegativeTtl,
    MaxTtl,
    UntaggedMaxTtl,
    ErrorCap,
    File,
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
    forbids_stale: bool,
    /// A setting has shortened its life since it was stored, so it is not served while it is refreshed.
    is_cut_short: bool,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl FreshnessInfo {
    /// When it expires for an audience, or `None` if that audience may not have it.
    #[inline]
    fn expiry_for(&self, audience: Audience, route: &Route) -> Option<Time> {
        use LifetimeBasis::{DefaultTtl, ForceTtl, MaxTtl, OnResponse, Ttl};
        let by_origin_alone = match audience {
            Audience::Stranger => return Some(self.expires),
            _ if self.kind == ResponseKind::Asset => return Some(self.expires),
            Audience::Unusual
                if !matches!(self.source, ForceTtl | OnResponse | Ttl | DefaultTtl | MaxTtl) =>
            {
                return Some(self.expires);
            }
            Audience::Unusual => true,
            Audience::Cookie => route.share_personal || self.kind == ResponseKind::Success,
            Audience::Session => route.share_personal,
            // RFC 9111, 3.5.
            Audience::Credentials => route.share_personal && self.shared_with_credentials,
        };
        (by_origin_alone && self.expires_for_known > Time(0)).then_some(self.expires_for_known)
    }

    #[inline]
    pub fn admits(&self, audience: Audience, route: &Route) -> bool {
        self.expiry_for(audience, route).is_some()
    }

    pub fn widest_audience(&self, route: &Route) -> Audience {
        let mut admitted = Audience::ALL.into_iter().filter(|audience| self.admits(*audience, route));
        admitted.next_back().unwrap_or(Audience::Stranger)
    }

    /// For a stranger, under the settings that it was stored with.
    pub fn as_stored(&self, soft_purged: Option<Time>) -> Freshness<'_> {
        // A soft purge with no date stands for purges that may have been lost.
        let forbids_stale = self.forbids_stale || soft_purged == Some(Time(0));
        Freshness { terms: self, expires: self.expires, soft_purged, forbids_stale, is_cut_short: false }
    }

    /// For an audience, under the settings of now. Those may have shortened its life since it was stored.
    #[inline]
    pub fn freshness(
        &self,
        audience: Audience,
        route: &Route,
        status: StatusCode,
        soft_purged: Option<Time>,
    ) -> Freshness<'_> {
        let lifetimes = &route.lifetimes;
        if self.source == LifetimeBasis::LastModified && !lifetimes.guess {
            return Freshness { expires: self.born, forbids_stale: true, ..self.as_stored(soft_purged) };
        }
        let as_stored = self.expiry_for(audience, route).unwrap_or_default();
        let mut expires = as_stored;
        if let Some(ttl) = self.ttl_by_settings(route, status) {
            expires = expires.min(self.received + ttl);
        }
        if let Some(ttl) = lifetimes.max_ttl {
            expires = expires.min(self.received + ttl);
        }
        Freshness { expires, is_cut_short: expires < as_stored, ..self.as_stored(soft_purged) }
    }

    /// What the settings would give it now. If the one that it was stored by is gone, that is no time at all.
    #[inline]
    fn ttl_by_settings(&self, route: &Route, status: StatusCode) -> Option<Duration> {
        let lifetimes = &route.lifetimes;
        let by_entry = || route.on_response_entry(self.on_response)?.ttl;
        let by_source = match self.source {
            LifetimeBasis::ForceTtl => lifetimes.force_ttl,
            LifetimeBasis::OnResponse => by_entry(),
            LifetimeBasis::Ttl => lifetimes.ttl,
            LifetimeBasis::DefaultTtl => lifetimes.ttl.or(lifetimes.default_ttl),
            LifetimeBasis::StatusTtl => lifetimes.status_ttl.get(status).copied(),
            LifetimeBasis::NegativeTtl => lifetimes.negative_ttl,
            LifetimeBasis::MaxTtl if status == StatusCode::OK => {
                return lifetimes.force_ttl.or_else(by_entry).or(lifetimes.ttl);
            }
            _ if status == StatusCode::OK => return lifetimes.ttl,
            _ if status.is_client_error() => return lifetimes.max_404_ttl,
            _ => return None,
        };
        Some(by_source.unwrap_or_default())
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
            && !self.forbids_stale
        {
            Use::Held
        } else if !self.is_cut_short && self.is_within(self.terms.while_revalidating, now) {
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
        if reason.is_about_file() {
            return false;
        }
        let window = if reason == Reason::OriginError { self.terms.on_error } else { self.terms.on_outage };
        let at_any_age = reason == Reason::Maintenance && !self.forbids_stale;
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
        window > 0 && !self.forbids_stale && now < self.stale_from() + Duration::from_secs(window.into())
    }
}

impl LifetimeBasis {
    /// Whether the lifetime counts from the response's birth, not from its receipt.
    pub fn is_the_origins(self) -> bool {
        !matches!(
            self,
            Self::ForceTtl
                | Self::OnResponse
                | Self::Ttl
                | Self::DefaultTtl
                | Self::StatusTtl
                | Self::NegativeTtl
                | Self::MaxTtl
                | Self::UntaggedMaxTtl
                | Self::ErrorCap
                | Self::File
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
            Self::Validators => "nothing: the origin gives no lifetime, so it is asked at each use",
            Self::UntaggedMaxTtl => "the cap on pages without tags (`untagged_max_ttl`)",
            Self::ForceTtl => "the `force_ttl` setting",
            Self::OnResponse => "the `ttl` of an `on_response`",
            Self::Ttl => "the `ttl` setting",
            Self::DefaultTtl => "the `default_ttl` setting",
            Self::StatusTtl => "the `status_ttl` setting",
            Self::NegativeTtl => "the `negative_ttl` setting",
            Self::MaxTtl => "the `max_ttl` setting, which is shorter than what was given",
            Self::File => "its file, with which it is compared at each use",
            Self::ErrorCap => "the cap on errors' lifetimes (`max_404_ttl` or `max_5xx_ttl`)",
        }
    }
}
