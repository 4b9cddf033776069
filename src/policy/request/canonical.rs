//! The canonical request. Rules, the key and the origin all see this one form, so nothing that
//! reaches the origin can differ from what a response is stored under.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Version, header};

use super::access::Guarded;
use crate::observe::Reason;
use crate::policy::{Arrival, Host, Key};

/// It is made by the steps in `steps.rs`.
#[derive(Clone, Debug)]
pub struct Request {
    pub arrival: Arrival,
    pub method: Method,
    pub version: Version,
    pub host: Host,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    /// Position in `Sites::routes`.
    pub route: usize,
    pub key: Key,
    /// A digest of the extra key parts, when the request has any.
    pub partition: Option<Key>,
    /// The guards that a visitor must pass.
    pub guarded: Option<Arc<Guarded>>,
    pub audience: Audience,
    /// Why the cache stays out of it altogether.
    pub bypass: Option<Reason>,
    /// Why it may be served stored copies but adds none.
    pub read_only: Option<Reason>,
    pub conditional: bool,
    pub ranged: bool,
    pub only_if_cached: bool,
    /// Under `honor_client_no_cache`, the age at which the client wants a copy revalidated.
    pub max_age: Option<Duration>,
    pub upgrade: Option<HeaderValue>,
    /// Parameters to put back on a redirect.
    pub stripped_query: String,
    /// For a POST or a QUERY that only reads. `method` is then GET.
    pub content: Option<Arc<Content>>,
    /// Kept only where subrequests may be made from this request.
    pub original: Option<Arc<Original>>,
}

/// A request before its own rule changed it, since a subrequest may have another rule.
#[derive(Debug)]
pub struct Original {
    pub target: PathAndQuery,
    /// A password for the edge is never among them.
    pub headers: HeaderMap,
    /// It opens a subrequest's guards, and goes nowhere else.
    pub(super) password: Option<HeaderValue>,
}

impl Original {
    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }
}

#[derive(Debug)]
pub struct Content {
    pub method: Method,
    pub bytes: Bytes,
}

/// How personal the origin's answer to a request might be, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Anonymous,
    Cookie,
    Credentials,
}

impl Request {
    /// Whether another site may have made a visitor's browser send this request with their cookies. The length of a
    /// compressed answer could then reveal a secret in it (BREACH), so it is left plain. `headers` are the visitor's.
    pub fn risks_breach(&self, headers: &HeaderMap) -> bool {
        let is_known = self.audience != Audience::Anonymous || headers.contains_key(header::COOKIE);
        match headers.get("sec-fetch-site") {
            Some(site) => is_known && site != "same-origin" && site != "none",
            // An older browser does not say. Without TLS there is nothing to reveal.
            None => is_known && self.arrival.https,
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.arrival.https { "https" } else { "http" }
    }

    pub fn url(&self) -> String {
        format!("{}://{}{}", self.scheme(), self.host.as_str(), self.target)
    }

    /// The plain GET that fetches the whole of what this request asked about.
    pub fn for_whole_object(&self) -> Self {
        let mut whole = Self {
            method: Method::GET,
            conditional: false,
            ranged: false,
            max_age: None,
            bypass: None,
            ..self.clone()
        };
        whole.headers.remove(header::IF_MATCH);
        whole.headers.remove(header::IF_UNMODIFIED_SINCE);
        whole
    }
}
