//! A request that has to wait, with all that it takes from its client.
//!
//! A subrequest can be made only from its parent, and shares its parent's client. So it uses the connection that the
//! client has logged in, counts once with its parent against the rate limit, and has the same claim on memory.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use http::{HeaderMap, HeaderValue, Response, Version};

use crate::body::Slicing;
use crate::config::Route;
use crate::memory::CountedConnection;
use crate::observe::{Reason, Step, Stopwatch, Timer, Trace};
use crate::origin::transport::{Located, Search};
use crate::origin::{ConfigSnapshot, Pinned, Priority, Standing, Upstream};
use crate::policy::forward::forwarding::Forwarding;
use crate::policy::forward::urls;
use crate::policy::forward::visitor::VisitorValues;
use crate::policy::headers::spelling::Spelling;
use crate::policy::{Arrival, Audience, KeyBuilder, Request};
use crate::store::{Meta, Object, Wanted};

/// The length of every slice of a large file but the last.
pub const SLICE: u64 = 1 << 20;

pub struct RequestContext {
    pub snapshot: Arc<ConfigSnapshot>,
    pub request: Request,
    pub purpose: Purpose,
    cause: Cause,
}

enum Cause {
    Root(Root),
    /// It is a subrequest of this.
    Parent(Arc<RequestContext>),
}

/// What a request shares with all its subrequests.
struct Root {
    client: ClientInfo,
    /// Another node took the request and passed it to this one, which must not pass it to a third.
    is_from_peer: bool,
    standing: Standing,
    has_rate_token: AtomicBool,
    /// The `Set-Cookie` lines of a login check that has let the visitor in, as when it renews a session.
    login_cookies: OnceLock<Vec<HeaderValue>>,
}

/// What a request takes along from its client's connection.
pub struct ClientInfo {
    /// How it wrote the header names.
    pub spelling: Option<Spelling>,
    /// What origins are told of the first request on its connection that was forwarded.
    pub forwarded: Option<Arc<OnceLock<VisitorValues>>>,
    /// Its stream, over HTTP/2 and HTTP/3. A fetch may outlive that.
    pub interim: Option<Weak<dyn TakesInterim>>,
    /// Whether its connection has many others in hand.
    pub is_one_of_many: bool,
    pub connection: CountedConnection,
    pub restrictions: Restrictions,
    /// Absent if nobody waits for the request.
    pub stopwatch: Option<Arc<Stopwatch>>,
    /// Given while tracing is on.
    pub trace: Option<Box<Trace>>,
}

/// A client that can be sent a response of status 1xx before the final one.
pub trait TakesInterim: Send + Sync {
    fn send_interim(&self, response: Response<()>);
}

/// What keeps all of a connection's requests from the store.
#[derive(Default)]
pub struct Restrictions {
    /// The origin connections that it has logged in. Every request that is made for it uses these and no others.
    pub pinned: Option<Arc<Pinned>>,
    /// This process is stopping, and another may have taken purges that it has not.
    pub is_draining: bool,
}

impl Restrictions {
    #[inline]
    pub fn apply(&self, request: &mut Request) {
        if self.pinned.is_some() {
            request.bypass = Some(Reason::ConnectionLogin);
            request.audience = Audience::Credentials;
        } else if self.is_draining {
            request.bypass.get_or_insert(Reason::Draining);
        }
    }
}

pub enum Purpose {
    Visitor,
    /// A request that yields to visitors, for a page that is wanted in the store.
    WarmUp,
    /// Replacing this copy, while it is still being served.
    Refresh(Arc<Object>),
    /// Fetching the whole of an object of which a visitor asked for a range, or got an answer of their own.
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
    pub fn of_visitor(
        snapshot: Arc<ConfigSnapshot>,
        request: Request,
        client: ClientInfo,
        standing: Standing,
    ) -> Arc<Self> {
        let root = Root {
            client,
            is_from_peer: false,
            standing,
            has_rate_token: false.into(),
            login_cookies: OnceLock::new(),
        };
        Arc::new(Self { snapshot, request, purpose: Purpose::Visitor, cause: Cause::Root(root) })
    }

    pub fn of_peer(
        snapshot: Arc<ConfigSnapshot>,
        request: Request,
        purpose: Purpose,
        standing: Standing,
        stopwatch: Arc<Stopwatch>,
    ) -> Arc<Self> {
        Self::without_client(snapshot, request, purpose, Some((standing, stopwatch)))
    }

    /// For `explain`, `warm` and `audit`, and for a hot page that is fetched again.
    pub fn of_operator(snapshot: Arc<ConfigSnapshot>, request: Request, purpose: Purpose) -> Arc<Self> {
        Self::without_client(snapshot, request, purpose, None)
    }

    /// Refreshes the copy that `parent` has just hit. A hit has no context, and nothing that restricts it.
    pub fn refresh_for(snapshot: Arc<ConfigSnapshot>, parent: &Request, copy: Arc<Object>) -> Arc<Self> {
        let request = parent.for_store(&snapshot.config);
        Self::without_client(snapshot, request, Purpose::Refresh(copy), None)
    }

    /// `at_peer` is given if another node took it: its standing there, and what times it for that node.
    fn without_client(
        snapshot: Arc<ConfigSnapshot>,
        mut request: Request,
        purpose: Purpose,
        at_peer: Option<(Standing, Arc<Stopwatch>)>,
    ) -> Arc<Self> {
        snapshot.note_origins_cookies(&mut request);
        // A login must never reach a pooled connection, whoever sends it.
        let pinned = (request.bypass == Some(Reason::ConnectionLogin)).then(Arc::default);
        let restrictions = Restrictions { pinned, is_draining: false };
        let (standing, stopwatch) = at_peer.unzip();
        let client = ClientInfo {
            spelling: None,
            forwarded: None,
            interim: None,
            is_one_of_many: false,
            connection: CountedConnection::default(),
            restrictions,
            stopwatch,
            trace: None,
        };
        let root = Root {
            client,
            is_from_peer: standing.is_some(),
            standing: standing.unwrap_or_default(),
            has_rate_token: false.into(),
            login_cookies: OnceLock::new(),
        };
        Arc::new(Self { snapshot, request, purpose, cause: Cause::Root(root) })
    }

    /// Another request whose answer is needed for this one's, such as a fragment.
    pub fn subrequest(self: &Arc<Self>, request: Request) -> Arc<Self> {
        let is_warm_up = matches!(self.purpose, Purpose::WarmUp);
        self.child(request, if is_warm_up { Purpose::WarmUp } else { Purpose::Visitor })
    }

    /// The GET by which the store is filled for this request, while it waits.
    pub fn for_store(self: &Arc<Self>) -> Arc<Self> {
        self.subrequest(self.request.for_store(&self.snapshot.config))
    }

    /// The same for another purpose, or for one slice of the object.
    pub fn subrequest_for(self: &Arc<Self>, purpose: Purpose) -> Arc<Self> {
        let mut request = self.request.for_store(&self.snapshot.config);
        if let Purpose::Slice(slice) = &purpose {
            // The head's random id keeps two versions or variants of a file apart.
            let mut key = KeyBuilder::default();
            key.part(request.key.0).part(slice.slicing.id.to_le_bytes()).part(slice.index.to_le_bytes());
            request.key = key.finish();
            request.partition = None;
        }
        self.child(request, purpose)
    }

    fn child(self: &Arc<Self>, mut request: Request, purpose: Purpose) -> Arc<Self> {
        self.snapshot.note_origins_cookies(&mut request);
        self.client().restrictions.apply(&mut request);
        Arc::new(Self {
            snapshot: self.snapshot.clone(),
            request,
            purpose,
            cause: Cause::Parent(self.clone()),
        })
    }

    #[inline]
    fn root(&self) -> &Root {
        let mut context = self;
        loop {
            match &context.cause {
                Cause::Root(root) => return root,
                Cause::Parent(parent) => context = parent,
            }
        }
    }

    pub fn client(&self) -> &ClientInfo {
        &self.root().client
    }

    /// What times the visitor's request, if that waits for this one.
    #[inline]
    pub fn stopwatch(&self) -> Option<&Stopwatch> {
        let mut context = self;
        while !context.purpose.is_unattended() {
            match &context.cause {
                Cause::Root(root) => return root.client.stopwatch.as_deref(),
                Cause::Parent(parent) => context = parent,
            }
        }
        None
    }

    pub fn time(&self, step: Step) -> Option<Timer<'_>> {
        Some(self.stopwatch()?.time(step))
    }

    /// For reading a response's body before the visitor is sent anything.
    pub fn time_body(&self) -> Option<Timer<'_>> {
        self.stopwatch().map(Stopwatch::time_body)
    }

    pub fn login_cookies(&self) -> &OnceLock<Vec<HeaderValue>> {
        &self.root().login_cookies
    }

    /// The origin connections that its client has logged in.
    pub fn pinned(&self) -> Option<&Arc<Pinned>> {
        self.client().restrictions.pinned.as_ref()
    }

    /// Whether it is a stranger's form of its parent, which had more.
    pub fn has_lost_cookies_or_credentials(&self) -> bool {
        let Cause::Parent(parent) = &self.cause else { return false };
        let had_more =
            parent.request.audience.is_personal() || parent.request.has_more_than_stranger(parent.route());
        had_more && parent.request.key == self.request.key
    }

    /// Whether a visitor waits for it, and it is for the very URL that they asked for.
    pub fn is_for_visitors_url(&self) -> bool {
        matches!(self.purpose, Purpose::Visitor)
            && match &self.cause {
                Cause::Root(_) => true,
                Cause::Parent(parent) => {
                    parent.request.key == self.request.key && parent.is_for_visitors_url()
                }
            }
    }

    pub fn is_from_peer(&self) -> bool {
        self.root().is_from_peer
    }

    pub fn priority(&self) -> Priority {
        match self.purpose.priority() {
            Priority::Visitor if self.client().is_one_of_many => Priority::Bulk,
            priority => priority,
        }
    }

    /// A slice belongs to a response that has begun, and a background fetch never queues, so neither is a crawler's.
    pub fn standing(&self) -> Standing {
        let standing = self.root().standing;
        match self.purpose {
            Purpose::Visitor => standing,
            Purpose::Slice(_) if standing.is_favoured() => standing,
            _ => Standing::NotForPage,
        }
    }

    /// Whether its client can tell the letter case of a response's header names.
    pub fn sees_header_case(&self) -> bool {
        self.request.version < Version::HTTP_2
    }

    /// `edge` is the edge's name in `CDN-Loop`.
    pub fn forwarding<'a>(&'a self, edge: &'a HeaderValue) -> Forwarding<'a> {
        let request = &self.request;
        let known =
            self.client().forwarded.as_ref().map(|known| known.get_or_init(|| VisitorValues::of(request)));
        let trace = self.client().trace.as_deref();
        Forwarding { request, route: self.route(), server: &self.snapshot.config.server, edge, known, trace }
    }

    pub fn route(&self) -> &Route {
        self.snapshot.route(&self.request)
    }

    /// Whether this node's own folder answers it. Another node's may differ, and is no nearer.
    pub fn is_for_own_file(&self) -> bool {
        let Some(root) = &self.route().upstream.root else { return false };
        let located = || Search::for_plain_file(&self.request, self.route())?.at_once();
        !root.runs_scripts() || matches!(located(), Some(Located::File(_)))
    }

    pub fn upstream(&self) -> &Upstream {
        self.snapshot.upstream(&self.request)
    }

    /// Counts a visitor's request against their rate, once however many fetches and subrequests it takes. A large file
    /// is counted before its head is sent, so its slices are not.
    pub fn admit(&self) -> Result<(), Reason> {
        let by_rules = self.request.guarded.as_ref().filter(|guarded| !guarded.rates.is_empty());
        let is_replaced = by_rules.is_some_and(|guarded| guarded.replaces_sites_rate);
        let by_site = self.upstream().limits.rates.as_ref().filter(|_| !is_replaced);
        if by_rules.is_none() && by_site.is_none() {
            return Ok(());
        }
        let Root { has_rate_token, is_from_peer, .. } = self.root();
        if matches!(self.purpose, Purpose::Visitor) && !has_rate_token.load(Relaxed) {
            let Arrival { client, id, .. } = self.request.arrival;
            if let Some(guarded) = by_rules {
                let guards = self.snapshot.origins.guards_of(self.route().site_id);
                guards.admit(&guarded.rates, client, is_from_peer.then_some(id))?;
            }
            if let Some(rates) = by_site {
                rates.admit(client, is_from_peer.then_some(id))?;
            }
            has_rate_token.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Wanted for RequestContext {
    fn suits(&self, meta: &Meta) -> bool {
        self.purpose.is_slice() || meta.is_for(&self.request, self.route())
    }

    fn map_origin_urls(&self, headers: &mut HeaderMap) {
        urls::for_visitor(&self.request, &self.snapshot.config.sites, headers);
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
