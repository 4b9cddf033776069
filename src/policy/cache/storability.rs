//! Whether a response may be stored, and on what terms (RFC 9111, 3 and 4.2). What may not be
//! stored may not be shared with waiters either.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode, header};

use super::freshness::{FreshnessInfo, LifetimeBasis};
use super::vary;
use crate::clock::Time;
use crate::config::{NEVER_STORED, Route};
use crate::observe::Reason;
use crate::policy::headers::cache_control::Binding;
use crate::policy::headers::fields;
use crate::policy::{Audience, Request};

const MAX_GUESS: Duration = Duration::from_secs(600);
/// The longest that a 4xx and a 5xx are kept, unless a setting says otherwise.
const USUAL_ERROR_CAPS: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(10)];
/// How long `negative_ttl` keeps a server error at most.
const FAILURE_TTL: Duration = Duration::from_secs(3);

/// One response from the origin, with what led to it.
pub struct Candidate<'a> {
    pub request: &'a Request,
    pub route: &'a Route,
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub requested: Time,
    pub received: Time,
    /// How far the origin's clock is known to run behind ours.
    pub skew: Duration,
    /// Uniform in [0, 1), for `ttl_jitter`.
    pub draw: f64,
}

pub struct Storable {
    pub terms: FreshnessInfo,
    /// Fields that only the client who caused the fetch may see.
    pub withheld: Vec<HeaderName>,
}

impl Candidate<'_> {
    pub fn assess(&self) -> Result<Storable, Reason> {
        let binding = Binding::of(self.headers);
        self.check_shareable(&binding)?;
        let terms = self.terms(&binding)?;
        let usable_as_is =
            terms.expires > self.requested || terms.while_revalidating > 0 || self.keeps_for_errors(&terms);
        if !usable_as_is && (!has_validator(self.headers) || self.is_error()) {
            return Err(match terms.source {
                LifetimeBasis::NoCache => Reason::NoCache,
                _ => Reason::Expired,
            });
        }
        let mut withheld = binding.directives.withheld;
        if self.headers.contains_key(header::SET_COOKIE) && !withheld.contains(&header::SET_COOKIE) {
            withheld.push(header::SET_COOKIE);
        }
        Ok(Storable { terms, withheld })
    }

    fn check_shareable(&self, binding: &Binding) -> Result<(), Reason> {
        let directives = &binding.directives;
        let understood = self.status.canonical_reason().is_some();
        let sets_cookie = self.headers.contains_key(header::SET_COOKIE)
            && !self.route.strip_set_cookie
            && !directives.withheld.contains(&header::SET_COOKIE);
        let refusals = [
            (self.status == StatusCode::PARTIAL_CONTENT, Reason::Partial),
            (self.status.is_informational() || NEVER_STORED.contains(&self.status.as_u16()), Reason::Status),
            (fields::is_event_stream(self.headers), Reason::EventStream),
            (directives.private, Reason::Private),
            // RFC 9111, 5.2.2.3.
            (directives.no_store && !(directives.must_understand && understood), Reason::NoStore),
            (directives.must_understand && !understood, Reason::Status),
            (sets_cookie, Reason::SetCookie),
            (vary::names(self.headers).is_none(), Reason::VaryStar),
        ];
        refusals.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, reason)| Err(reason))
    }

    fn terms(&self, binding: &Binding) -> Result<FreshnessInfo, Reason> {
        let directives = &binding.directives;
        let lifetimes = &self.route.lifetimes;
        let date =
            fields::date_of(self.headers, header::DATE).unwrap_or(self.received.whole_seconds() - self.skew);
        let born = self.received - self.initial_age(date);
        let given = self.given_lifetime(binding, date);
        let shared_with_credentials =
            directives.public || directives.s_maxage.is_some() || directives.must_revalidate;
        let positive = given.filter(|(lifetime, _)| !lifetime.is_zero());
        let (expires, source) = match self.request.audience {
            Audience::Anonymous => self.expiry_for_anonymous(given, binding, born, date)?,
            Audience::Credentials if !shared_with_credentials || positive.is_none() => {
                return Err(Reason::Authorization);
            }
            _ => positive.map(|(lifetime, source)| (born + lifetime, source)).ok_or(Reason::RequestCookie)?,
        };
        let (expires, source) = self.capped(expires, source);
        let expires = expires - expires.since(self.received).mul_f64(lifetimes.jitter * self.draw);

        let forbids_stale = directives.must_revalidate
            || directives.proxy_revalidate
            || directives.no_cache
            || self.is_error();
        let window = |from_origin: Option<u32>, from_rule: Option<Duration>| {
            let from_rule = from_rule.map(|window| window.as_secs_f64().ceil() as u32);
            if forbids_stale { Some(0) } else { from_origin.or(from_rule) }
        };
        let on_error = window(directives.stale_if_error, lifetimes.stale_if_error);
        // RFC 9111, 5.2.2.10: s-maxage rules out staleness that nobody asked for.
        let by_default = directives.s_maxage.is_none().then_some(lifetimes.stale_if_unreachable);
        Ok(FreshnessInfo {
            born,
            received: self.received,
            expires,
            expires_for_known: positive
                .map_or(Time(0), |(lifetime, _)| expires.min(born + lifetime).max(Time(1))),
            while_revalidating: window(directives.stale_while_revalidate, lifetimes.stale_while_revalidate)
                .unwrap_or(0),
            on_error: on_error.unwrap_or(0),
            on_outage: on_error.or(window(None, by_default)).unwrap_or(0),
            fetch_millis: self.received.since(self.requested).as_millis().try_into().unwrap_or(u32::MAX),
            source,
            shared_with_credentials,
            forbids_stale,
            immutable: directives.immutable,
            no_transform: directives.no_transform,
            restricts_clients: binding.restricts_clients,
        })
    }

    /// RFC 9111, 4.2.3. `Date` has whole seconds, so it is compared with whole seconds.
    fn initial_age(&self, date: Time) -> Duration {
        let stated = fields::list(self.headers, header::AGE).next().and_then(fields::delta_seconds);
        // Measured from the request, a second that ticked over during the fetch is not counted twice.
        let apparent = self.requested.whole_seconds().since(date + self.skew);
        Duration::from_secs(stated.unwrap_or(0).into()).max(apparent) + self.received.since(self.requested)
    }

    fn given_lifetime(&self, binding: &Binding, date: Time) -> Option<(Duration, LifetimeBasis)> {
        let directives = &binding.directives;
        let seconds = |seconds: Option<u32>, source| Some((Duration::from_secs(seconds?.into()), source));
        let from_cache_control =
            |source| if binding.targeted { LifetimeBasis::CdnCacheControl } else { source };
        let expires = || {
            if binding.targeted {
                return None;
            }
            let mut lines = self.headers.get_all(header::EXPIRES).iter();
            let first = lines.next()?;
            // RFC 9111, 5.3: an invalid date is in the past.
            let at = if lines.all(|line| line == first) { fields::date(first.as_bytes()) } else { None };
            Some((at.unwrap_or_default().since(date), LifetimeBasis::Expires))
        };
        seconds(directives.no_cache.then_some(0), LifetimeBasis::NoCache)
            .or(seconds(binding.surrogate_max_age, LifetimeBasis::SurrogateControl))
            .or(seconds(directives.s_maxage, from_cache_control(LifetimeBasis::SMaxage)))
            .or(seconds(directives.max_age, from_cache_control(LifetimeBasis::MaxAge)))
            .or_else(expires)
    }

    /// The operator's lifetimes count from receipt, the origin's from the response's birth.
    fn expiry_for_anonymous(
        &self,
        given: Option<(Duration, LifetimeBasis)>,
        binding: &Binding,
        born: Time,
        date: Time,
    ) -> Result<(Time, LifetimeBasis), Reason> {
        let lifetimes = &self.route.lifetimes;
        let success = matches!(self.status.as_u16(), 200 | 203 | 204);
        let rule_applies = success && !binding.directives.no_cache && self.type_fits_extension();
        let from_rule = |ttl: Option<Duration>, source| Some((self.received + ttl?, source));
        let negative = match self.status.as_u16() {
            404 | 410 => lifetimes.negative_ttl,
            500 | 502..=504 => lifetimes.negative_ttl.map(|ttl| ttl.min(FAILURE_TTL)),
            _ => None,
        };
        let guess = || {
            // RFC 9110, 15.1.
            let by_status = matches!(
                self.status.as_u16(),
                200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
            );
            let modified = fields::date_of(self.headers, header::LAST_MODIFIED)?;
            let lifetime = (date.since(modified) / 10).min(MAX_GUESS);
            (by_status || binding.directives.public).then_some((born + lifetime, LifetimeBasis::LastModified))
        };
        let status_ttl = lifetimes.status_ttl.get(self.status).copied();
        let has_rule = lifetimes.ttl.or(lifetimes.default_ttl).or(status_ttl).is_some();
        let (ttl, default_ttl) =
            if rule_applies { (lifetimes.ttl, lifetimes.default_ttl) } else { (None, None) };
        from_rule(ttl, LifetimeBasis::Ttl)
            .or(given.map(|(lifetime, source)| (born + lifetime, source)))
            .or(from_rule(status_ttl, LifetimeBasis::StatusTtl).filter(|_| rule_applies || !success))
            .or(from_rule(default_ttl, LifetimeBasis::DefaultTtl))
            .or(from_rule(negative, LifetimeBasis::NegativeTtl))
            .or_else(guess)
            .ok_or(match (success, has_rule) {
                (true, true) => Reason::ContentType,
                (true, false) => Reason::NoLifetime,
                (false, _) => Reason::Status,
            })
    }

    fn capped(&self, expires: Time, source: LifetimeBasis) -> (Time, LifetimeBasis) {
        let lifetimes = &self.route.lifetimes;
        let error_cap = self.is_error().then(|| {
            let class = usize::from(!self.status.is_client_error());
            let usual = (source != LifetimeBasis::StatusTtl).then_some(USUAL_ERROR_CAPS[class]);
            [lifetimes.max_404_ttl, lifetimes.max_5xx_ttl][class].or(usual)
        });
        let caps =
            [(lifetimes.max_ttl, LifetimeBasis::MaxTtl), (error_cap.flatten(), LifetimeBasis::ErrorCap)];
        let caps = caps.into_iter().filter_map(|(cap, source)| Some((self.received + cap?, source)));
        caps.fold((expires, source), |shortest, cap| if cap.0 < shortest.0 { cap } else { shortest })
    }

    /// A rule for `*.css` must not lend its lifetime to an account page at `/account/x.css`.
    fn type_fits_extension(&self) -> bool {
        let path = self.request.target.path();
        let Some((_, extension)) = path.rsplit_once('.').filter(|(_, extension)| !extension.contains('/'))
        else {
            return true;
        };
        let mut matching = self.route.paths.iter().filter(|glob| glob.matches(path)).peekable();
        let by_extension = |glob: &crate::config::Glob| {
            let pattern = glob.to_string();
            pattern.contains('*') && pattern.trim_end_matches('*').ends_with(&format!(".{extension}"))
        };
        if matching.peek().is_none() || !matching.all(by_extension) {
            return true;
        }
        let actual = fields::media_type(self.headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes()));
        let expected = mime_guess::from_ext(extension);
        let family = |media_type: &str| match media_type.split_once('/').unwrap_or_default() {
            ("audio" | "video", _) => "media".to_owned(),
            ("image", _) => "image".to_owned(),
            _ if media_type.contains("font") => "font".to_owned(),
            (_, subtype) => subtype.rsplit(['+', '-']).next().unwrap_or_default().to_owned(),
        };
        let is_script = matches!(extension, "php" | "asp" | "aspx" | "jsp" | "cgi");
        is_script
            || actual.ends_with("/octet-stream")
            || expected.iter_raw().any(|expected| family(expected) == family(&actual))
            || (expected.is_empty() && !matches!(family(&actual).as_str(), "html" | "json"))
    }

    fn keeps_for_errors(&self, terms: &FreshnessInfo) -> bool {
        terms.expires + Duration::from_secs(terms.on_error.into()) > self.received && terms.on_error > 0
    }

    fn is_error(&self) -> bool {
        self.status.as_u16() >= 400
    }
}

pub fn has_validator(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED)
}

/// The statuses that `stale-if-error` covers (RFC 5861, 4).
pub fn is_server_failure(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502..=504)
}

/// Whether a status answers something in one request, such as its range, and says nothing of the page.
pub fn is_about_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 206 | 400 | 406 | 408 | 412..=417 | 429 | 431)
}

/// Whether a status may be a firewall's answer to one bot, while everyone else gets the page.
pub fn is_about_client(status: StatusCode, audience: Audience) -> bool {
    audience == Audience::Anonymous && matches!(status.as_u16(), 401 | 403)
}

/// Whether a response may be for the one who asked alone, whatever its lifetime.
pub fn may_be_personal(audience: Audience, response: &HeaderMap) -> bool {
    let Binding { directives, .. } = Binding::of(response);
    audience != Audience::Anonymous
        || directives.private
        || directives.no_store
        || !directives.withheld.is_empty()
        || response.contains_key(header::SET_COOKIE)
        || vary::names(response).is_none()
}
