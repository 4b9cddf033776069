//! A request on its way through the cache: a visitor's, or a subrequest that the edge makes for itself.
//! A subrequest copies the request that caused it, so the same limits and directives bind both.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Version;

use crate::body::Slicing;
use crate::config::Route;
use crate::observe::Reason;
use crate::origin::transport::Spelling;
use crate::origin::{ConfigSnapshot, Pinned, Priority, Upstream};
use crate::policy::{KeyBuilder, Request};
use crate::store::Object;

/// The length of every slice of a large file but the last.
pub const SLICE: u64 = 1 << 20;

pub struct RequestContext {
    pub snapshot: Arc<ConfigSnapshot>,
    pub request: Request,
    pub purpose: Purpose,
    pub client: ClientInfo,
    /// Another node took the request and passed it to this one, which must not pass it to a third.
    pub from_peer: bool,
    /// Whether it has been counted against the visitor's rate.
    admitted: AtomicBool,
}

/// How a visitor sent its request.
#[derive(Clone, Default)]
pub struct ClientInfo {
    /// How it wrote the header names.
    pub spelling: Option<Spelling>,
    /// Whether its connection has many others in hand.
    pub is_one_of_many: bool,
    /// Whether it came while this process was stopping, when nothing may be answered from the store.
    pub is_draining: bool,
    /// The origin connections that it has logged in. Every request that is made for it uses these and no others.
    pub pinned: Option<Arc<Pinned>>,
}

pub enum Purpose {
    Visitor,
    /// A request that yields to visitors, for a page that is wanted in the store.
    WarmUp,
    /// Replacing this copy, while it is still being served.
    Refresh(Arc<Object>),
    /// Fetching the whole of an object of which a visitor asked for a range.
    Prefetch,
    Slice(Slice),
}

/// One aligned part of a large file. The file's own stored object is only a head.
pub struct Slice {
    /// The request for the file.
    pub parent: Arc<RequestContext>,
    pub head: Arc<Object>,
    pub slicing: Slicing,
    pub index: u64,
}

impl RequestContext {
    pub fn new(snapshot: Arc<ConfigSnapshot>, request: Request, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self {
            snapshot,
            request,
            purpose,
            client: ClientInfo::default(),
            from_peer: false,
            admitted: false.into(),
        })
    }

    pub fn of_visitor(snapshot: Arc<ConfigSnapshot>, request: Request, client: ClientInfo) -> Arc<Self> {
        let purpose = Purpose::Visitor;
        Arc::new(Self { snapshot, request, purpose, client, from_peer: false, admitted: false.into() })
    }

    pub fn of_peer(snapshot: Arc<ConfigSnapshot>, request: Request, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self {
            snapshot,
            request,
            purpose,
            client: ClientInfo::default(),
            from_peer: true,
            admitted: false.into(),
        })
    }

    /// A plain GET for the whole object that this call is about, or for one slice of it.
    pub fn subrequest(&self, purpose: Purpose) -> Arc<Self> {
        let mut request = self.request.for_whole_object();
        if let Purpose::Slice(slice) = &purpose {
            // The head's random id keeps two versions or variants of a file apart.
            let mut key = KeyBuilder::default();
            key.part(request.key.0).part(slice.slicing.id.to_le_bytes()).part(slice.index.to_le_bytes());
            (request.key, request.partition) = (key.finish(), None);
        }
        let snapshot = self.snapshot.clone();
        let from_peer = self.from_peer;
        Arc::new(Self {
            snapshot,
            request,
            purpose,
            client: self.client.clone(),
            from_peer,
            admitted: false.into(),
        })
    }

    pub fn priority(&self) -> Priority {
        match self.purpose.priority() {
            Priority::Visitor if self.client.is_one_of_many => Priority::Bulk,
            priority => priority,
        }
    }

    /// Whether its client can tell the letter case of a response's header names.
    pub fn sees_header_case(&self) -> bool {
        self.request.version < Version::HTTP_2
    }

    pub fn route(&self) -> &Route {
        self.snapshot.route(&self.request)
    }

    pub fn upstream(&self) -> &Upstream {
        self.snapshot.upstream(&self.request)
    }

    /// Counts a visitor's request against their rate, once however many fetches it takes. A large file is
    /// counted before its head is sent, so its slices are not.
    pub fn admit(&self) -> Result<(), Reason> {
        if matches!(self.purpose, Purpose::Visitor) && !self.admitted.load(Relaxed) {
            self.upstream().limits.admit(self.request.arrival.client)?;
            self.admitted.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Purpose {
    pub fn priority(&self) -> Priority {
        match self {
            Self::Visitor => Priority::Visitor,
            Self::WarmUp | Self::Refresh(_) | Self::Prefetch => Priority::Background,
            Self::Slice(slice) => slice.parent.purpose.priority(),
        }
    }

    /// Whether it is made only to fill the store, so that nobody reads its answer.
    pub fn is_unattended(&self) -> bool {
        matches!(self, Self::Refresh(_) | Self::Prefetch)
    }

    pub fn is_slice(&self) -> bool {
        matches!(self, Self::Slice(_))
    }
}

impl Slice {
    /// Its bytes within the file.
    pub fn range(&self) -> Range<u64> {
        self.index * SLICE..((self.index + 1) * SLICE).min(self.slicing.length)
    }
}
