//! What would become of a request, by the serving path's own `decide`. If no stored copy would answer it, the
//! origin is asked. Nothing is stored, and nothing counts as a request.

use std::sync::Arc;

use http::StatusCode;

use super::auth::access::{self, Access};
use super::auth::proving::Proven;
use super::{Proxy, esi, synthetic};
use crate::body::Holding;
use crate::cache::{Cache, Decision, Hit, Miss, Source};
use crate::fetch::{self, Examined, RequestContext};
use crate::inspect::esi::{fragment_headers, fragment_request, marked_by};
use crate::memory::Part;
use crate::observe::{Reason, Verdict};
use crate::origin::OriginBody;
use crate::policy::cache::storability;
use crate::policy::forward::location;
use crate::policy::headers::conditional::Validators;
use crate::store::{Meta, Object};

pub struct Explanation {
    /// The request as the cache sees it, which for a member is another than the one that was sent.
    pub context: Arc<RequestContext>,
    /// The `X-Cache` that it would get.
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    /// The stored response that would answer, or else the origin's.
    pub response: Option<Examined>,
    /// What the origin answered, if it was asked.
    pub origin_status: Option<StatusCode>,
    /// Whether the node that owns its key would be asked before the origin. It was not asked now.
    pub would_ask_owner: bool,
    /// The URL's live copies in memory, and any on disk that would answer.
    pub copies: Vec<Arc<Object>>,
    /// The page's own ESI includes.
    pub fragments: Vec<Fragment>,
}

pub struct Fragment {
    pub source: String,
    /// Its URL, and what it would get now. There is none if it may not be included.
    pub found: Option<(String, Verdict, Option<Reason>)>,
}

type Finding = (Verdict, Option<Reason>, Option<Examined>);

pub async fn explain(proxy: &Proxy, context: &Arc<RequestContext>) -> Explanation {
    let cache = &proxy.cache;
    let (context, kept_out) = let_in(proxy, context.clone()).await;
    let context = &context;
    let (decision, stored) = proxy.cache.dry_run(context).await;
    let hit = if let Decision::Serve(hit) = &decision { Some(hit.object.clone()) } else { None };
    let would_ask_owner = kept_out.is_none() && cache.would_ask_owner(context, &decision);
    let ((verdict, reason, response), origin_status) = match decision {
        _ if kept_out.is_some() => ((Verdict::Bypass, kept_out, None), None),
        Decision::Serve(hit) => (served(&hit), None),
        Decision::Refuse(reason, _) => ((Verdict::Miss, Some(reason), None), None),
        Decision::LeadAsStranger(_, miss) => ask_origin(cache, &context.for_store(), &miss, None).await,
        Decision::Pass(reason, miss) => ask_origin(cache, context, &miss, Some(reason)).await,
        Decision::Lead(_, miss) | Decision::Join(_, miss) | Decision::Own(_, miss) => {
            ask_origin(cache, context, &miss, None).await
        }
    };
    let copies =
        stored.objects().chain(stored.errors()).filter(|copy| copy.meta.check(&cache.store.ledger).is_ok());
    let is_marked = |page: &Examined| marked_by(context.route(), page.status, &page.headers).is_some();
    let fragments =
        if response.as_ref().is_some_and(is_marked) { fragments(proxy, context, hit).await } else { None };
    let copies = copies.cloned().collect();
    let fragments = fragments.unwrap_or_default();
    Explanation {
        context: context.clone(),
        verdict,
        reason,
        response,
        origin_status,
        would_ask_owner,
        copies,
        fragments,
    }
}

/// The origin is not asked for a fragment, since a page may have hundreds.
async fn fragments(
    proxy: &Proxy,
    context: &Arc<RequestContext>,
    stored: Option<Arc<Object>>,
) -> Option<Vec<Fragment>> {
    let mut page = match stored {
        Some(object) => esi::whole(Source::Object(object)),
        None => fetch::ask_plainly(&proxy.cache.fetcher, context).await.ok()?.0.map(OriginBody::passed_on),
    };
    let template = esi::of_response(proxy, context, &mut page, Part::Downloads, Holding(0)).await.ok()??;
    let headers = fragment_headers(&context.request);
    let mut fragments = vec![];
    for source in template.includes().into_iter().flat_map(|include| &include.sources) {
        let mut found = None;
        if let Some(request) = fragment_request(&context.request, source, &headers, &context.snapshot.config)
        {
            let (context, kept_out) = let_in(proxy, context.subrequest(request)).await;
            let (verdict, reason) = match proxy.cache.dry_run(&context).await.0 {
                _ if kept_out.is_some() => (Verdict::Bypass, kept_out),
                Decision::Serve(hit) => (hit.outcome.verdict, hit.outcome.reason),
                Decision::Pass(reason, _) | Decision::Own(reason, _) | Decision::Refuse(reason, _) => {
                    (Verdict::Miss, Some(reason))
                }
                Decision::Lead(_, miss) | Decision::LeadAsStranger(_, miss) | Decision::Join(_, miss) => {
                    (Verdict::Miss, miss.reason)
                }
            };
            found = Some((context.request.url(), verdict, reason));
        }
        fragments.push(Fragment { source: source.clone(), found });
    }
    Some(fragments)
}

/// The request as the cache would see it, and why it would not get so far.
async fn let_in(proxy: &Proxy, mut context: Arc<RequestContext>) -> (Arc<RequestContext>, Option<Reason>) {
    let request = &context.request;
    let refusal = match access::check(request, &context.snapshot.config, &proxy.https_port) {
        _ if request.target.path().starts_with(location::OWN_PATHS) => Some(Reason::Edge),
        Access::Granted => None,
        Access::NeedsTls(_) => Some(Reason::Redirect),
        Access::Refused(Reason::Unauthorized) | Access::Undecided(_)
            if synthetic::preflight(request, context.route()).is_some() =>
        {
            None
        }
        Access::Refused(reason) => Some(reason),
        Access::Undecided(proofs) => {
            match proxy.prover.prove(&proxy.cache.fetcher, &context, &proofs).await {
                Ok(Proven::LetIn) => None,
                Ok(Proven::Member(request)) => {
                    context = context.subrequest(*request);
                    None
                }
                Ok(Proven::TurnedAway(answer)) => answer.outcome.reason,
                Err(reason) => Some(reason),
            }
        }
    };
    let request = &context.request;
    let kept_out = refusal
        .or_else(|| synthetic::own_answer(request, context.route())?.outcome.reason)
        .or(proxy.has_looped(request).then_some(Reason::Loop))
        .or(request.bypass);
    (context, kept_out)
}

fn served(Hit { object, outcome, .. }: &Hit) -> Finding {
    (outcome.verdict, outcome.reason, Some(Examined::stored(&object.meta, outcome.ttl)))
}

/// `read_only` is why the request itself may store nothing.
async fn ask_origin(
    cache: &Cache,
    context: &RequestContext,
    miss: &Miss,
    read_only: Option<Reason>,
) -> (Finding, Option<StatusCode>) {
    let probed = fetch::probe(&cache.fetcher, context).await;
    let status = probed.as_ref().ok().map(|response| response.status);
    let failure = match &probed {
        Ok(response) => storability::is_server_failure(response.status).then_some(Reason::OriginError),
        Err(reason) => Some(*reason),
    };
    if let Some(stale) = failure.and_then(|reason| cache.fallback(context, miss, reason)) {
        return ((Verdict::Stale, failure, Some(Examined::stored(&stale.object.meta, None))), status);
    }
    let Ok(response) = probed else { return ((Verdict::Miss, failure, None), status) };
    let reason = read_only.or(response.kept.as_ref().err().copied()).or(miss.reason);
    let revalidates =
        reason.is_none() && miss.stale.as_ref().is_some_and(|stale| is_unchanged(&stale.meta, &response));
    ((if revalidates { Verdict::Revalidated } else { Verdict::Miss }, reason, Some(response)), status)
}

fn is_unchanged(stale: &Meta, response: &Examined) -> bool {
    let [ours, theirs] = [stale.head.validators(), Validators::of(&response.headers)]
        .map(|validators| validators.etag.or(validators.last_modified));
    !stale.own_etag && ours.is_some() && ours == theirs
}
