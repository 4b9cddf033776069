//! `purge_on_mutation`: a mutation's answer is held until what it names has been purged.

use std::sync::Arc;

use http::Response;

use crate::body::{Body, collect_in_place};
use crate::fetch::{Fetcher, RequestContext};
use crate::inspect::decode::MAX_INSPECTED;
use crate::inspect::{graphql, json};
use crate::invalidate::Invalidator;
use crate::policy::headers::fields;
use crate::purge::Purge;

pub async fn purge_for(
    fetcher: &Fetcher,
    invalidator: &Arc<Invalidator>,
    context: &RequestContext,
    response: &mut Response<Body>,
) {
    // A stream has no end to wait for.
    if response.status().is_server_error() || fields::is_event_stream(response.headers()) {
        return purge_for_unknown(invalidator, context).await;
    }
    if !response.status().is_success() {
        return;
    }
    let pieces = collect_in_place(response.body_mut(), MAX_INSPECTED, &invalidator.store.budget).await;
    let read = |_: &_, body: &[u8]| graphql::answer::purged_by(json::parse_value(body).as_ref());
    let tags = match pieces {
        Ok(pieces) => fetcher.with_decoded(context, response.headers().clone(), pieces, read).await,
        Err(_) => None,
    };
    let named = tags.map(|tags| on_site(context, tags)).filter(|purge| !purge.is_too_large());
    let purge = named.unwrap_or_else(|| every_answer(context));
    if !purge.is_empty() {
        invalidator.purge(&purge, &context.snapshot.config.sites, "mutation").await.ok();
    }
}

/// The mutation may have run. The purge is soft, so that the copies can still stand in for an origin that is failing.
pub async fn purge_for_unknown(invalidator: &Arc<Invalidator>, context: &RequestContext) {
    let purge = Purge { soft: true, ..every_answer(context) };
    invalidator.purge(&purge, &context.snapshot.config.sites, "mutation").await.ok();
}

fn every_answer(context: &RequestContext) -> Purge {
    on_site(context, graphql::answer::purged_by(None))
}

fn on_site(context: &RequestContext, tags: Vec<String>) -> Purge {
    Purge { tags, site: Some(context.route().site.to_string()), ..Purge::default() }
}
