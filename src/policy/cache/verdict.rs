//! For which requests, and for how long, the verdict of a login check holds.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode, header};

use super::vary;
use crate::config::{ForwardAuth, Server};
use crate::policy::forward::forwarding::{METHOD, URI};
use crate::policy::headers::cache_control::Directives;
use crate::policy::headers::fields;
use crate::policy::request::header_kind::HeaderKind;
use crate::policy::request::{arrival, cookies};
use crate::policy::{Key, KeyBuilder, Request, subscriber};

/// The two keys under which a request may find a verdict.
#[derive(Clone, Copy)]
pub struct VerdictKeys {
    /// Of all that may tell a check who is asking.
    pub visitor: Key,
    /// Of the same, with the URL and the method.
    pub request: Key,
    /// Without cookies or credentials, it is likely to be the URL that lets a request in.
    has_login: bool,
}

/// The terms on which a verdict is kept.
pub struct VerdictTerms {
    pub key: Key,
    pub lifetime: Duration,
    /// The other headers that its `Vary` names, with a digest of their values.
    pub varied: (Vec<HeaderName>, Key),
}

impl VerdictKeys {
    /// `sent` are the request's headers as the check gets them.
    pub fn of(check: &ForwardAuth, request: &Request, sent: &HeaderMap, server: &Server) -> Self {
        let mut key = KeyBuilder::default();
        let method = request.method_as_sent();
        key.part(check.id)
            .part(request.scheme())
            .part(request.host.as_str())
            .part([u8::from(method.is_safe())]);
        key.part(subscriber(request.arrival.client).to_string());
        let cookies = cookies::without_trackers(sent);
        let mut has_login = cookies.is_some();
        key.parts(cookies);
        let may_tell = |name: &&HeaderName| {
            HeaderKind::of(name) != HeaderKind::Usual || *name == header::SEC_WEBSOCKET_PROTOCOL
        };
        let mut names: Vec<_> = sent.keys().filter(may_tell).collect();
        names.sort_by_key(|name| name.as_str());
        for name in names {
            has_login |= HeaderKind::of(name) == HeaderKind::Credential;
            key.part(name).parts(sent.get_all(name));
        }
        for (name, value) in arrival::keyed_claims(sent, request.arrival.peer, server) {
            key.part(name).part(value);
        }
        let visitor = key.finish();
        let request =
            key.part(visitor.0).part(method.as_str()).part(request.target_as_sent().as_str()).finish();
        Self { visitor, request, has_login }
    }

    /// `None` if a check's response may not be used again. It is private to one visitor by its key, so `private` is no bar.
    pub fn terms(&self, status: StatusCode, response: &HeaderMap, sent: &HeaderMap) -> Option<VerdictTerms> {
        let directives = Directives::of(response);
        let age = fields::age(response);
        let seconds =
            directives.s_maxage.or(directives.max_age)?.checked_sub(age).filter(|seconds| *seconds > 0)?;
        let is_refusal = !status.is_success();
        // The cookie of a refusal begins one login, such as by holding its state.
        let begins_login = is_refusal && response.contains_key(header::SET_COOKIE);
        if directives.no_store || directives.no_cache || status.is_server_error() || begins_login {
            return None;
        }
        let mut names = vary::names(response)?;
        // A refusal names the page to come back to.
        let is_for_one_url = is_refusal || !self.has_login || names.contains(&URI) || names.contains(&METHOD);
        names.retain(|name| name != header::COOKIE);
        let values = values_of(&names, sent);
        let key = if is_for_one_url { self.request } else { self.visitor };
        Some(VerdictTerms { key, lifetime: Duration::from_secs(seconds.into()), varied: (names, values) })
    }
}

pub fn values_of(names: &[HeaderName], sent: &HeaderMap) -> Key {
    let mut key = KeyBuilder::default();
    names.iter().for_each(|name| _ = key.parts(sent.get_all(name)));
    key.finish()
}
