//! What the cache gives back: a response that has yet to be fitted to the client, or why there is none.

use std::sync::Arc;

use http::{HeaderMap, Response};

use crate::body::Body;
use crate::config::{OnResponse, Route};
use crate::flight::{Fill, Reader, Shared};
use crate::observe::{Outcome, Reason};
use crate::policy::Request;
use crate::policy::cache::{on_response, storability};
use crate::store::{Meta, Object};

pub struct Served {
    pub source: Source,
    pub outcome: Outcome,
    /// Fields that were not stored, and are for this client alone.
    pub withheld: HeaderMap,
}

pub enum Source {
    Object(Arc<Object>),
    /// An object whose body is still arriving.
    Filling(Arc<Meta>, Arc<Fill>, Reader),
    /// A response that is not stored.
    Passed(Response<Body>),
}

pub struct Failure {
    pub reason: Reason,
    pub outcome: Outcome,
    /// There was a copy, and its `Cache-Control` forbids serving it without revalidation.
    pub must_revalidate: bool,
}

impl Served {
    pub fn new(source: Source, outcome: Outcome) -> Self {
        Self { source, outcome, withheld: HeaderMap::new() }
    }

    /// Whether it may hold something for this request's visitor alone.
    pub fn may_be_personal(&self, request: &Request) -> bool {
        match &self.source {
            Source::Passed(response) => {
                request.member.is_some() || storability::may_be_personal(request.audience, response.headers())
            }
            Source::Object(_) | Source::Filling(..) => false,
        }
    }
}

impl Source {
    /// The entry of `on_response` that applies to it.
    pub fn on_response<'a>(&self, request: &Request, route: &'a Route) -> Option<&'a OnResponse> {
        route.on_response_entry(match self {
            Self::Object(object) => object.meta.terms.on_response,
            Self::Filling(meta, ..) => meta.terms.on_response,
            Self::Passed(response) => {
                on_response::entry_for(request, route, response.status(), response.headers())
            }
        })
    }

    pub(super) fn meta(&self) -> Option<&Meta> {
        match self {
            Self::Object(object) => Some(&object.meta),
            Self::Filling(meta, ..) => Some(meta),
            Self::Passed(_) => None,
        }
    }

    /// A leader has its `reader` from the start. A waiter attaches one, and gets `None` if the first bytes are gone.
    pub(super) fn of(shared: Shared, reader: Option<Reader>) -> Option<Self> {
        Some(match shared {
            Shared::Whole(object) => Self::Object(object),
            Shared::Filling(meta, fill) => {
                let reader = reader.or_else(|| fill.attach())?;
                Self::Filling(meta, fill, reader)
            }
        })
    }
}

impl Failure {
    pub fn new(reason: Reason, outcome: Outcome) -> Self {
        Self { reason, outcome: outcome.because(reason), must_revalidate: false }
    }
}
