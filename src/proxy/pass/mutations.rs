//! `purge_on_mutation`: a mutation's answer is held until what it names has been purged.

use std::sync::Arc;

use http::Response;

use crate::body::{Body, collect_in_place};
use crate::fetch::{Fetcher, RequestContext};
use crate::inspect::decode::MAX_INSPECTED;
use crate::inspect::graphql::{Mutation, answer};
use crate::inspect::json;
use crate::invalidate::Invalidator;
use crate::policy::headers::fields;
use crate::purge::Purge;

pub async fn purge_for(
    fetcher: &Fetcher,
    invalidator: &Arc<Invalidator>,
    context: &RequestContext,
    mutation: Mutation,
    response: &mut Response<Body>,
) {
    let status = response.status();
    // A stream has no end to wait for.
    if fields::is_event_stream(response.headers()) {
        return purge_for_unknown(invalidator, context, mutation).await;
    }
    let budget = fetcher.store.budget.clone();
    let read = move |_: &_, body: &[u8]| {
        let parsed = json::parse_value(body, &budget).ok();
        answer::purged_by(mutation, status, parsed.as_ref().map(|parsed| &parsed.value))
    };
    let mut tags = None;
    let reading = context.time_body();
    let collected = collect_in_place(response.body_mut(), MAX_INSPECTED, &fetcher.store.budget).await;
    drop(reading);
    if let Ok(pieces) = collected {
        tags = fetcher.with_decoded(context, response.headers().clone(), pieces, read).await;
    }
    let mut purge = on_site(context, tags.unwrap_or_else(|| answer::purged_by(mutation, status, None)));
    if purge.is_too_large() {
        purge.tags = answer::purged_by_unknown(mutation);
    }
    apply(invalidator, context, &purge).await;
    if status.is_server_error() {
        purge_for_unknown(invalidator, context, mutation).await;
    }
}

/// The mutation may have run. The purge is soft, so that the copies can still stand in for an origin that is failing.
pub async fn purge_for_unknown(invalidator: &Arc<Invalidator>, context: &RequestContext, mutation: Mutation) {
    let purge = Purge { soft: true, ..on_site(context, answer::purged_by_unknown(mutation)) };
    apply(invalidator, context, &purge).await;
}

async fn apply(invalidator: &Arc<Invalidator>, context: &RequestContext, purge: &Purge) {
    if !purge.is_empty() {
        invalidator.purge(purge, &context.snapshot.config.sites, "mutation").await.ok();
    }
}

fn on_site(context: &RequestContext, tags: Vec<String>) -> Purge {
    Purge { tags, site: Some(context.route().site.to_string()), ..Purge::default() }
}
