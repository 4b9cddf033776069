//! What the proxy is made of, and the step from a request that has been let in to the cache or the origin.

use std::sync::Arc;

use hyper::upgrade::OnUpgrade;

use super::bypass::Bypass;
use super::reads::Reads;
use super::reserve_for_request;
use super::verifier::Verifier;
use crate::cache::{Cache, Failure, Served, Source};
use crate::deliver::Deliverer;
use crate::fetch::{ClientInfo, RequestContext};
use crate::invalidate::Invalidator;
use crate::memory::Charge;
use crate::net::Slot;
use crate::observe::{Outcome, Reason, Top};
use crate::origin::Upload;
use crate::policy::Request;
use crate::policy::forward::forwarding;
use crate::policy::headers::fields;

pub struct Proxy {
    pub cache: Arc<Cache>,
    pub top: Top,
    pub(super) deliverer: Deliverer,
    pub(super) verifier: Verifier,
    pub reads: Reads,
    bypass: Arc<Bypass>,
    /// Where `tls.redirect_http` sends visitors.
    pub(super) https_port: u16,
}

pub(super) struct Found {
    pub served: Served,
    /// The call as the cache saw it, for a read that came with a body.
    pub read: Option<Arc<RequestContext>>,
    pub tunnel: Option<Box<(OnUpgrade, Slot)>>,
}

impl Proxy {
    pub fn new(cache: Arc<Cache>, invalidator: Arc<Invalidator>, https_port: u16) -> Arc<Self> {
        let deliverer = Deliverer::new(cache.clone());
        let top = Top::default();
        let bypass = Arc::new(Bypass { cache: cache.clone(), invalidator });
        Arc::new(Self {
            verifier: Verifier::new(cache.fetcher.cpu.clone()),
            cache,
            deliverer,
            reads: Reads::default(),
            bypass,
            top,
            https_port,
        })
    }

    pub(super) fn reserve(&self, request: &Request, client: &ClientInfo) -> Option<Charge> {
        // Each line also takes a place in the header map.
        let head = fields::size(&request.headers)
            + 64 * request.headers.len() as u64
            + request.target.as_str().len() as u64;
        reserve_for_request(&self.cache.store.budget, head, client.is_one_of_many)
    }

    pub(super) async fn bypass_or_cache(
        &self,
        context: &Arc<RequestContext>,
        mut upload: Upload,
    ) -> Result<Found, Failure> {
        if self.has_looped(&context.request) {
            return Err(Failure::new(Reason::Loop, Outcome::local(Reason::Loop)));
        }
        let Some(mut reason) = context.request.bypass else {
            return Ok(Found { served: self.cache.get(context).await?, read: None, tunnel: None });
        };
        self.bypass.buffer(context, &mut upload, reason).await?;
        if reason == Reason::Method && context.route().bodies.has_reads_with_content() {
            reason = match self.reads.as_read(&context.request, upload.whole(), &context.snapshot.config) {
                Ok(_) if context.client.is_draining => Reason::Draining,
                Ok(read) => return Box::pin(self.read(context, read)).await,
                Err(reason) => reason,
            };
        }
        let (served, tunnel) = Box::pin(self.bypass.send(context, upload, reason)).await?;
        Ok(Found { served, read: None, tunnel })
    }

    /// A POST or a QUERY that only reads goes on as `request`.
    async fn read(&self, sent: &RequestContext, request: Request) -> Result<Found, Failure> {
        let hit = self.cache.hit(&sent.snapshot, &request, self.cache.clock.now());
        let context = RequestContext::of_visitor(sent.snapshot.clone(), request, sent.client.clone());
        let served = match hit {
            Some(hit) => Served::new(Source::Object(hit.object), hit.outcome),
            None => self.cache.get(&context).await?,
        };
        Ok(Found { served, read: Some(context), tunnel: None })
    }

    pub(super) fn has_looped(&self, request: &Request) -> bool {
        forwarding::has_looped(&request.headers, &self.cache.fetcher.name)
    }
}
