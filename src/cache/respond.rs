//! From a response that we hold to the answer for one request: its conditions, range and coding.

use std::ops::Range;

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use http_body::Body as _;

use super::{Answer, Body, ConfigSnapshot};
use crate::clock::Time;
use crate::config::Route;
use crate::observe::Outcome;
use crate::policy::cache_control::SURROGATE_CONTROL;
use crate::policy::conditional::{self, Validators};
use crate::policy::encoding::{Coding, MIN_COMPRESSED_LENGTH};
use crate::policy::range::{self, Selection};
use crate::policy::{Request, fields, location, tags};
use crate::store::{Meta, Object};

/// Everything that the request's headers decide, so that they are free to be reused.
pub struct Plan<'a> {
    meta: &'a Meta,
    route: &'a Route,
    body: Body,
    shape: Shape,
    coding: Option<Coding>,
    /// Whether other clients may get it in another coding.
    negotiable: bool,
}

enum Shape {
    Whole,
    NotModified,
    Part(Range<u64>, u64),
    Unsatisfiable(u64),
}

impl<'a> Plan<'a> {
    /// Fails with the coding that the client should get, if that has yet to be made.
    pub fn for_object(object: &'a Object, request: &Request, route: &'a Route) -> Result<Self, Coding> {
        let mut plan =
            Self::new(&object.meta, Body::stored(&object.content, 0..object.content.len()), request, route);
        if let Some(coding) = plan.wanted_coding(request) {
            let encoded =
                object.encodings.get().and_then(|all| all.bodies[coding as usize].get()).ok_or(coding)?;
            if let Some(encoded) = encoded {
                (plan.coding, plan.body) = (Some(coding), Body::Bytes(encoded.clone()));
            }
        }
        Ok(plan)
    }

    /// Sends `body` in the coding that it has.
    pub fn new(meta: &'a Meta, body: Body, request: &Request, route: &'a Route) -> Self {
        let length = body.size_hint().exact();
        let negotiable = route.compress
            && meta.compressible
            && length.is_none_or(|length| length >= MIN_COMPRESSED_LENGTH);
        let mut shape = Shape::of(request, meta.status, length, || meta.head.validators());
        // A date does not say which coding the client has the start of.
        let by_date = || {
            request.headers.get(header::IF_RANGE).is_some_and(|value| !value.as_bytes().starts_with(b"\""))
        };
        if negotiable
            && matches!(shape, Shape::Part(..))
            && by_date()
            && Coding::preferred(&request.headers).is_some()
        {
            shape = Shape::Whole;
        }
        Self { meta, route, body, shape, coding: None, negotiable }
    }

    pub fn wanted_coding(&self, request: &Request) -> Option<Coding> {
        // Ranges are of the plain bytes, which are the only ones with a strong validator.
        let whole = matches!(self.shape, Shape::Whole | Shape::NotModified);
        (self.negotiable && whole).then(|| Coding::preferred(&request.headers))?
    }

    pub fn render(self, mut headers: HeaderMap, mut outcome: Outcome, now: Time) -> Answer {
        self.meta.head.show(&mut headers);
        outcome.age = self.meta.terms.age(now);
        if self.negotiable
            && !fields::list(&headers, header::VARY).any(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
        {
            let vary =
                fields::joined(&headers, header::VARY, b", ").map(|names| [&names, &b", "[..]].concat());
            headers.insert(
                header::VARY,
                fields::text_value([&vary.unwrap_or_default(), &b"Accept-Encoding"[..]].concat()),
            );
        }
        if let Some(coding) = self.coding {
            describe_coding(&mut headers, coding);
        }
        let browser_ttl = self.route.lifetimes.browser.as_ref();
        if let Some(value) =
            browser_ttl.filter(|_| !self.meta.is_error() && !self.meta.terms.restricts_clients)
        {
            // A later cache does not know of our extra key parts.
            let keyed = self.meta.variant.as_ref().is_some_and(|variant| variant.partition.is_some());
            let prefix: &[u8] = if keyed { b"private, " } else { b"" };
            let suffix: &[u8] = if self.meta.terms.no_transform { b", no-transform" } else { b"" };
            headers.insert(
                header::CACHE_CONTROL,
                fields::text_value([prefix, value.as_bytes(), suffix].concat()),
            );
            headers.remove(header::EXPIRES);
            // Browsers subtract the age that these two give, which would eat the lifetime just set.
            headers.insert(header::DATE, fields::date_value(now));
            outcome.age = 0;
        }
        Answer::new(self.shape.apply(self.meta.status, headers, self.body), outcome)
    }
}

impl Shape {
    fn of<'v>(
        request: &Request,
        status: StatusCode,
        length: Option<u64>,
        validators: impl FnOnce() -> Validators<'v>,
    ) -> Self {
        if !(request.conditional || request.ranged) || !status.is_success() {
            return Self::Whole;
        }
        let validators = validators();
        if request.conditional && validators.not_modified(&request.headers) {
            return Self::NotModified;
        }
        let applies =
            request.ranged && status == StatusCode::OK && validators.range_applies(&request.headers);
        let Some((value, length)) = request.headers.get(header::RANGE).filter(|_| applies).zip(length) else {
            return Self::Whole;
        };
        match range::select(value.as_bytes(), length) {
            Selection::Whole => Self::Whole,
            Selection::Part(part) => Self::Part(part, length),
            Selection::Unsatisfiable => Self::Unsatisfiable(length),
        }
    }

    fn apply(self, mut status: StatusCode, mut headers: HeaderMap, mut body: Body) -> Response<Body> {
        match self {
            Self::Whole => {}
            Self::NotModified => {
                conditional::trim_to_304(&mut headers);
                (status, body) = (StatusCode::NOT_MODIFIED, Body::empty());
            }
            Self::Part(part, length) => {
                headers.remove(header::CONTENT_LENGTH);
                headers.insert(header::CONTENT_RANGE, range::content_range_value(Some(&part), length));
                body.restrict(part);
                status = StatusCode::PARTIAL_CONTENT;
            }
            Self::Unsatisfiable(length) => {
                // The object's lifetime must not let a later cache keep this in its place.
                headers.clear();
                headers.insert(header::CONTENT_RANGE, range::content_range_value(None, length));
                (status, body) = (StatusCode::RANGE_NOT_SATISFIABLE, Body::empty());
            }
        }
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

impl Answer {
    /// A response that is not stored. If the cache asked for it, the client's conditions are judged here.
    pub(super) fn passed_on(response: Response<Body>, mut outcome: Outcome, request: &Request) -> Self {
        let (http::response::Parts { status, mut headers, .. }, body) = response.into_parts();
        fields::remove_where(&mut headers, |name| tags::is_tag_field(name) || name == SURROGATE_CONTROL);
        outcome.age =
            fields::list(&headers, header::AGE).next().and_then(fields::delta_seconds).unwrap_or(0).into();
        // `Date` stands in for `Last-Modified` only in a stored response.
        let validators = || Validators { date: None, ..Validators::of(&headers) };
        let length = body.size_hint().exact();
        let shape = if request.bypass.is_none() {
            Shape::of(request, status, length, validators)
        } else {
            Shape::Whole
        };
        Self::new(shape.apply(status, headers, body), outcome)
    }

    /// What the route adds to every answer, whatever its source.
    pub(super) fn finish(mut self, request: &Request, snapshot: &ConfigSnapshot) -> Self {
        let route = snapshot.route(request);
        if !request.stripped_query.is_empty() && self.response.status().is_redirection() {
            location::restore_query(request, route, &snapshot.config.sites, self.response.headers_mut());
        }
        route.response_headers.apply(self.response.headers_mut());
        self
    }

    /// For HEAD: keeps the length and drops the body.
    pub fn fit_to(&mut self, method: &Method) {
        if method == Method::HEAD {
            let body = std::mem::replace(self.response.body_mut(), Body::empty());
            if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
                self.response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
            }
        }
    }
}

fn describe_coding(headers: &mut HeaderMap, coding: Coding) {
    headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(coding.token()));
    // RFC 9110, 8.8.3.3: other bytes may not share a strong validator.
    if let Some(etag) = headers.get_mut(header::ETAG).filter(|etag| !etag.as_bytes().starts_with(b"W/")) {
        *etag = fields::text_value([b"W/", etag.as_bytes()].concat());
    }
    fields::remove_where(headers, |name| {
        matches!(name.as_str(), "accept-ranges" | "content-md5" | "content-digest" | "repr-digest")
    });
}
