//! What came of a fetch. Its leader gets all of it, and its waiters get what is not the leader's alone.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::{Fill, Reader};
use crate::observe::{Outcome, Reason};
use crate::policy::cache::vary::Variant;
use crate::purge::Ledger;
use crate::store::{Meta, Object};

/// `R` is a private response: the leader has it, and waiters have `()` in its place.
pub struct FetchResult<R = ()> {
    pub fetched: Fetched<R>,
    pub origin_status: Option<StatusCode>,
    /// The origin confirmed a stored body and sent none.
    pub revalidated: bool,
    /// If another node answered, the outcome there.
    pub by_peer: Option<Outcome>,
}

pub enum Fetched<R> {
    /// A response that may be stored, and so may be given to waiters.
    Shareable {
        shared: Shared,
        stored: Result<(), Reason>,
        /// The leader's place in a body that is still arriving.
        reader: Option<Reader>,
        /// Fields that are for the leader alone, such as `Set-Cookie`.
        withheld: HeaderMap,
    },
    /// A response that only the leader may have.
    Private {
        response: R,
        status: StatusCode,
        reason: Reason,
        /// It is a range, or a personal answer, of an object that is worth fetching for the store.
        prefetch: bool,
        /// It is a server error whose page is the same for everyone, so the waiters get it too.
        error_page: Option<Arc<ErrorPage>>,
    },
    Failed(Reason),
    /// The leader went away without a result.
    Abandoned,
}

pub struct ErrorPage {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub variant: Option<Box<Variant>>,
}

#[derive(Clone)]
pub enum Shared {
    Whole(Arc<Object>),
    Filling(Arc<Meta>, Arc<Fill>),
}

impl<R> FetchResult<R> {
    pub fn new(fetched: Fetched<R>, origin_status: Option<StatusCode>) -> Self {
        Self { fetched, origin_status, revalidated: false, by_peer: None }
    }

    pub fn for_waiters(&self) -> FetchResult {
        let fetched = match self.fetched {
            Fetched::Shareable { ref shared, stored, .. } => Fetched::Shareable {
                shared: shared.clone(),
                stored,
                reader: None,
                withheld: HeaderMap::new(),
            },
            Fetched::Private { status, reason, prefetch, ref error_page, .. } => {
                Fetched::Private { response: (), status, reason, prefetch, error_page: error_page.clone() }
            }
            Fetched::Failed(reason) => Fetched::Failed(reason),
            Fetched::Abandoned => Fetched::Abandoned,
        };
        let Self { origin_status, revalidated, by_peer, .. } = *self;
        FetchResult { fetched, origin_status, revalidated, by_peer }
    }
}

impl<R> Fetched<R> {
    pub fn private(response: R, status: StatusCode, reason: Reason) -> Self {
        Self::Private { response, status, reason, prefetch: false, error_page: None }
    }
}

impl Shared {
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Whole(object) => &object.meta,
            Self::Filling(meta, _) => meta,
        }
    }

    /// Whether its fetch began after every purge that a request must see. `arrival` is the ledger's sequence
    /// when that request arrived. A flight that starts after the request always passes, so nobody starves.
    pub fn began_after(&self, arrival: u64) -> bool {
        self.meta().purge_state.lease >= arrival
    }

    /// Whether no hard purge keeps it from such a request.
    pub fn is_unpurged_for(&self, arrival: u64, ledger: &Ledger) -> bool {
        self.began_after(arrival) || self.meta().check(ledger).is_ok()
    }
}
