//! What two nodes say to each other about one request. Times are each node's own, and are converted
//! so that a copy can only look older for having moved.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, Version, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::cluster::messages::{Position, encode};
use crate::config::{Config, Route, Stamp};
use crate::observe::{Outcome, RequestId, TRACEPARENT, TRACESTATE, Timing, Trace};
use crate::origin::Standing;
use crate::policy::cache::freshness::FreshnessInfo;
use crate::policy::cache::vary::Variant;
use crate::policy::headers::fields;
use crate::policy::{Arrival, Audience, Content, Key, Request};
use crate::store::Meta;

pub const FETCH: &str = "/v1/fetch";
pub const CHANGED: &str = "/v1/changed";
pub const COOKIE_NAMES: &str = "/v1/cookie-names";
pub const ACME: &str = "/v1/acme";
pub const PING: &str = "/v1/ping";
static NOTE: HeaderName = HeaderName::from_static("selvedge-note");
static TIMING: HeaderName = HeaderName::from_static("selvedge-timing");

/// A visitor's request, as the node that took it sees it. An owner that cannot read it declines, and the origin is asked.
#[derive(Serialize, Deserialize)]
pub struct PeerRequest {
    /// What the owner must have applied.
    pub position: Position,
    pub want: Want,
    pub background: bool,
    /// Only the node that took the request knows of its client's hits.
    #[serde(default)]
    pub standing: Standing,
    /// Whether the asker wants to hear where the time went. One that does not would store that as a header.
    #[serde(default)]
    pub is_timed: bool,
    /// The owner declines unless its configuration gives the same three.
    key: Key,
    partition: Option<Key>,
    stamp: Stamp,
    /// Which rule the asker's conditions chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    condition: Option<Key>,
    /// The asker may know of a cookie that the owner does not.
    audience: Audience,
    id: RequestId,
    peer: IpAddr,
    client: IpAddr,
    https: bool,
    #[serde(with = "http_serde::version")]
    version: Version,
    host: String,
    target: String,
    fields: Vec<(String, String)>,
    /// The method of a POST or a QUERY that only reads, and its body in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content: Option<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Want {
    /// The whole object, fetched if need be.
    Copy,
    /// The whole object, only if a fresh one is stored.
    FreshCopy,
    /// What the visitor is to be sent, fetched if need be.
    Answer,
    /// The same, only from the store.
    StoredAnswer,
}

/// What the owner's response is. A response without one is a refusal.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PeerReply {
    Copy(Outcome, Box<CopyDetails>),
    /// For the visitor who asked, and nobody else.
    Answer(Outcome),
    /// There was nothing to serve; the outcome says why.
    Failed(Outcome),
}

/// What it takes to store a response beyond its status, fields and body.
#[derive(Clone, Serialize, Deserialize)]
pub struct CopyDetails {
    /// When the owner got the request.
    pub arrived: Time,
    pub terms: FreshnessInfo,
    pub soft_purged: Option<Time>,
    pub variant: Option<Box<Variant>>,
    pub tags: String,
    pub own_etag: bool,
    pub unconfirmed: bool,
    /// The fields that are for the one who asked alone.
    pub withheld: Vec<String>,
}

impl PeerRequest {
    pub fn new(
        request: &Request,
        route: &Route,
        position: Position,
        want: Want,
        background: bool,
        standing: Standing,
    ) -> Self {
        let Arrival { id, peer, client, https, .. } = request.arrival;
        let travels = |name: &HeaderName| match *name {
            // The asker judges the visitor's conditions.
            header::HOST | header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => false,
            header::RANGE | header::IF_RANGE => {
                request.ranged && matches!(want, Want::Answer | Want::StoredAnswer)
            }
            _ => true,
        };
        let fields = request.headers.iter().filter(|(name, _)| travels(name));
        Self {
            position,
            want,
            background,
            standing,
            is_timed: false,
            key: request.key,
            partition: request.partition,
            stamp: route.stamp,
            condition: route.condition_key.map(Key),
            audience: request.audience,
            id,
            peer,
            client,
            https,
            version: request.version,
            host: request.host.as_str().into(),
            target: request.target.to_string(),
            content: request
                .content
                .as_ref()
                .map(|content| (content.method.to_string(), STANDARD.encode(&content.bytes))),
            fields: fields
                .map(|(name, value)| (name.to_string(), fields::to_text(value.as_bytes())))
                .collect(),
        }
    }

    /// The owner passes the request's headers on to the origin, so these make its fetch a part of the asker's trace.
    pub fn continue_trace(&mut self, trace: &Trace) {
        let is_new = trace.caller.is_none();
        self.fields
            .retain(|(name, _)| TRACEPARENT != name.as_str() && !(is_new && TRACESTATE == name.as_str()));
        self.fields.push((TRACEPARENT.to_string(), fields::to_text(trace.onward.header().as_bytes())));
    }

    pub fn into_request(self, config: &Config) -> Option<Request> {
        let request =
            http::Request::get(self.target.parse::<http::uri::PathAndQuery>().ok()?).version(self.version);
        let (mut parts, ()) = request.body(()).ok()?.into_parts();
        parts.headers = fields::from_texts(&self.fields)?;
        parts.headers.try_insert(header::HOST, self.host.parse().ok()?).ok()?;
        let arrival = Arrival {
            id: self.id,
            peer: self.peer,
            client: self.client,
            https: self.https,
            could_use_udp: false,
        };
        let mut request = Request::again(parts, arrival, self.condition.map(|key| key.0), config)?;
        if let Some((method, body)) = self.content {
            request = request.with_content(Content {
                method: method.parse().ok()?,
                bytes: STANDARD.decode(body).ok()?.into(),
            });
        }
        request.only_if_cached = matches!(self.want, Want::FreshCopy | Want::StoredAnswer);
        request.audience = request.audience.max(self.audience);
        let stamp = config.sites.routes[request.route].stamp;
        Some(request).filter(|request| {
            (request.key, request.partition, stamp, request.bypass)
                == (self.key, self.partition, self.stamp, None)
        })
    }
}

impl PeerReply {
    pub fn attach(&self, headers: &mut HeaderMap) {
        attach(&NOTE, self, headers);
    }

    pub fn take(headers: &mut HeaderMap) -> Option<Self> {
        take(&NOTE, headers)
    }
}

/// Only for an asker whose request `is_timed`.
pub fn attach_timing(timing: &Timing, headers: &mut HeaderMap) {
    attach(&TIMING, timing, headers);
}

pub fn take_timing(headers: &mut HeaderMap) -> Option<Timing> {
    take(&TIMING, headers)
}

fn attach(name: &HeaderName, value: &impl Serialize, headers: &mut HeaderMap) {
    headers.insert(name, fields::text_value(STANDARD.encode(encode(value))));
}

fn take<T: DeserializeOwned>(name: &HeaderName, headers: &mut HeaderMap) -> Option<T> {
    let value: HeaderValue = headers.remove(name)?;
    serde_json::from_slice(&STANDARD.decode(value.as_bytes()).ok()?).ok()
}

impl CopyDetails {
    pub fn of(meta: &Meta) -> Self {
        Self {
            arrived: Time::default(),
            terms: meta.terms,
            soft_purged: meta.purge_state.soft_purged(),
            variant: meta.variant.clone(),
            tags: fields::to_text(meta.head.tags()),
            own_etag: meta.own_etag,
            unconfirmed: meta.unconfirmed,
            withheld: vec![],
        }
    }

    /// Converts its times to the clock of the node that asked for it at `sent`. The request reached the owner
    /// later than that, so treating the two as one moment can only make the copy look older.
    pub fn convert_times(&mut self, sent: Time) {
        let convert = |time: &mut Time| *time = sent + time.since(self.arrived) - self.arrived.since(*time);
        let FreshnessInfo { born, received, expires, expires_for_known, .. } = &mut self.terms;
        // Zero means that the origin gave it no lifetime.
        let for_known = Some(expires_for_known).filter(|time| **time > Time(0));
        [born, received, expires].into_iter().chain(for_known).chain(&mut self.soft_purged).for_each(convert);
    }
}
