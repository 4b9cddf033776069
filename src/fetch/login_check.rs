//! Gets the verdict of a login check: one that is kept, one that another request of the same visitor is getting, or a new one.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::sync::Mutex;

use super::{Fetcher, RequestContext};
use crate::body::{Bounds, Stop, collect};
use crate::config::ForwardAuth;
use crate::memory::Part;
use crate::observe::Reason;
use crate::origin::transport::RequestHead;
use crate::origin::transport::client::exchange::Listener;
use crate::origin::{OriginRequest, Received, Upload};
use crate::policy::Key;
use crate::policy::cache::verdict::VerdictKeys;
use crate::policy::forward::{forwarding, urls};
use crate::policy::headers::fields;
use crate::policy::headers::tags::{self, Tags};
use crate::purge::PurgeState;
use crate::store::Provenance;
use crate::store::RecentKeys;
use crate::store::verdicts::{KeptVerdict, LoginVerdict};

/// A longer body of a refusal is left out.
const MAX_BODY: usize = 1 << 20;
const MAX_KEPT_BODY: usize = 16 << 10;
/// Past this many visitors at once, the requests of one may each ask for themselves.
const MAX_TURNS: u64 = 10_000;
const NOTED_SECONDS: u64 = 60;

pub struct LoginChecks {
    /// A visitor's requests take turns, so that all but the first find a verdict that is kept.
    turns: Cache<Key, Arc<Mutex<()>>>,
    /// The visitors whose last verdict served no other URL. Their requests would wait for each other in vain.
    unshared: RecentKeys,
    /// The checks whose slowness has been logged lately.
    timed_out: RecentKeys,
}

pub struct Checked {
    pub verdict: Arc<LoginVerdict>,
    /// What a check that lets in has set. It is only for the request that asked.
    pub cookies: Vec<HeaderValue>,
}

/// One request's question to one check.
struct Question<'a> {
    fetcher: &'a Fetcher,
    context: &'a RequestContext,
    check: &'a ForwardAuth,
    /// The visitor's headers.
    sent: &'a HeaderMap,
    keys: VerdictKeys,
    /// On a connection that has logged in, a verdict may be for that login. A process that is stopping misses purges.
    may_keep: bool,
}

impl Default for LoginChecks {
    fn default() -> Self {
        Self {
            turns: Cache::builder().max_capacity(MAX_TURNS).eviction_policy(EvictionPolicy::lru()).build(),
            unshared: RecentKeys::new(1 << 12, NOTED_SECONDS),
            timed_out: RecentKeys::new(64, NOTED_SECONDS),
        }
    }
}

impl LoginChecks {
    pub async fn verdict(
        &self,
        fetcher: &Fetcher,
        context: &RequestContext,
        check: &ForwardAuth,
    ) -> Result<Checked, Reason> {
        let request = &context.request;
        let sent = request
            .guarded
            .as_ref()
            .and_then(|guarded| guarded.unedited.as_ref())
            .unwrap_or(&request.headers);
        let keys = VerdictKeys::of(check, request, sent, &context.snapshot.config.server);
        let may_keep = context.pinned().is_none() && !context.client().restrictions.is_draining;
        let question = Question { fetcher, context, check, sent, keys, may_keep };
        if let Some(checked) = question.recall() {
            return Ok(checked);
        }
        // A check that is reached through the edge itself would be asked about its own request.
        if forwarding::has_looped(sent, &fetcher.name) {
            return Err(Reason::Loop);
        }
        context.admit()?;
        match Box::pin(tokio::time::timeout(check.timeout, self.ask_in_turn(&question))).await {
            Ok(Ok(checked)) => Ok(checked),
            Ok(Err(reason @ (Reason::Overloaded | Reason::OriginBusy))) => Err(reason),
            Ok(Err(_)) => Err(Reason::LoginCheckFailed),
            Err(_) => {
                if self.timed_out.add(Key(check.id).bits(), 1, fetcher.clock.now()) == 1 {
                    tracing::warn!("the login check at {} gave no answer within its `timeout`", check.server);
                }
                Err(Reason::LoginCheckFailed)
            }
        }
    }

    async fn ask_in_turn(&self, question: &Question<'_>) -> Result<Checked, Reason> {
        let visitor = question.keys.visitor;
        let clock = &question.fetcher.clock;
        let is_worth_waiting = || question.may_keep && !self.unshared.contains(visitor.bits(), clock.now());
        let mut turn = None;
        if is_worth_waiting() {
            turn = Some(self.turns.get_with(visitor, Arc::default).lock_owned().await);
            if let Some(checked) = question.recall() {
                return Ok(checked);
            }
            turn.take_if(|_| !is_worth_waiting());
        }
        let asked = question.ask().await;
        match &asked {
            Ok((_, kept_under)) if *kept_under == Some(visitor) => self.unshared.remove(visitor.bits()),
            _ => self.unshared.renew(visitor.bits(), clock.now()),
        }
        drop(turn);
        asked.map(|(checked, _)| checked)
    }
}

impl Question<'_> {
    fn recall(&self) -> Option<Checked> {
        let Self { fetcher, keys, sent, .. } = *self;
        let find = |key| fetcher.store.verdicts.get(key, sent, fetcher.purges(), fetcher.clock.now());
        let verdict = self.may_keep.then(|| find(keys.request).or_else(|| find(keys.visitor)))??;
        Some(Checked { verdict, cookies: vec![] })
    }

    /// With the key under which the verdict is kept, if it is.
    async fn ask(&self) -> Result<(Checked, Option<Key>), Reason> {
        let Self { fetcher, context, check, .. } = *self;
        let store = &fetcher.store;
        // A purge from here on ends this verdict, even if it comes before the verdict does.
        let lease = store.ledger.sequence();
        let (response, requested) = self.send().await?;
        let (head, mut body) = response.into_parts();
        context.snapshot.learn_cookies(&context.request, &head.headers);
        let mut room = store.budget.charge(Part::Downloads, 0);
        let mut collected = collect(&mut body, Bounds::up_to(MAX_BODY), &mut room).await;
        let body = match collected.end {
            _ if head.status.is_informational() => return Err(Reason::LoginCheckFailed),
            Err(Stop::Broken(_)) => return Err(Reason::LoginCheckFailed),
            Ok(()) if !head.status.is_success() => room.attach(collected.take_bytes()),
            _ => Bytes::new(),
        };

        let mut headers = HeaderMap::new();
        let mut cookies = vec![];
        for (name, value) in &head.headers {
            // A value that is kept must not hold on to the whole buffer that it was read into.
            let value = fields::text_value(value.as_bytes().to_vec());
            if !head.status.is_success() {
                if !tags::is_tag_field(name) && name != header::CONTENT_LENGTH {
                    headers.append(name, value);
                }
            } else if name == header::SET_COOKIE {
                cookies.push(value);
            } else if check.headers().any(|named| named == name) {
                headers.append(name, value);
            }
        }
        if !head.status.is_success() && context.route().upstream.rewrite.is_none() {
            urls::for_visitor(&context.request, &context.snapshot.config.sites, &mut headers);
        }
        let verdict = Arc::new(LoginVerdict { status: head.status, headers, body });

        let may_keep = self.may_keep && verdict.body.len() <= MAX_KEPT_BODY;
        let terms = self.keys.terms(head.status, &head.headers, self.sent).filter(|_| may_keep);
        let kept_under = terms.as_ref().map(|terms| terms.key);
        if let Some(terms) = terms {
            let kept = KeptVerdict {
                // The body that has just arrived is counted among the downloads until it is dropped.
                verdict: Arc::new(LoginVerdict {
                    body: Bytes::copy_from_slice(&verdict.body),
                    ..LoginVerdict::clone(&verdict)
                }),
                varied: terms.varied,
            };
            let provenance = Provenance {
                site: context.route().site.clone(),
                // A purge of a URL goes by the visitor's host and the check's own target.
                host: context.request.host.name().into(),
                target: check.target.to_string(),
                tags: Tags::of(&head.headers, &[], b""),
                purge_state: PurgeState::new(lease),
                requested,
                expires: requested + terms.lifetime,
            };
            store.verdicts.put(terms.key, kept, provenance);
        }
        Ok((Checked { verdict, cookies }, kept_under))
    }

    async fn send(&self) -> Result<Received, Reason> {
        let Self { fetcher, context, check, sent, .. } = *self;
        let RequestContext { snapshot, request, .. } = context;
        let route = context.route();
        let mut headers = context.forwarding(&fetcher.name).headers_for_check(sent);
        headers.insert(&header::HOST, fields::text_value(check.server.authority()));
        let uri = check.target.clone().into();
        let head = RequestHead {
            method: Method::GET,
            uri,
            version: http::Version::HTTP_11,
            headers,
            spelling: None,
        };
        let upstream =
            snapshot.origins.guards_of(route.site_id).upstream_of(check).ok_or(Reason::LoginCheckFailed)?;
        let sending = upstream.send(OriginRequest {
            head: &head,
            visitors_target: &check.target,
            listener: Listener::default(),
            upload: Upload::none(),
            pinned: context.pinned(),
            content: None,
            is_upgrade: false,
            takes_trailers: false,
            is_call: false,
            priority: context.priority(),
            standing: context.standing(),
            flight: None,
            client: request.arrival.client,
            first_origin: None,
            search: None,
            stopwatch: context.stopwatch(),
        });
        sending.await
    }
}
