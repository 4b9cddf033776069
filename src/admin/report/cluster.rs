//! `GET /cluster`, and removing a member.

use std::sync::atomic::Ordering::SeqCst;

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use serde_json::{Value, json};

use crate::admin::error::ApiError;
use crate::admin::state::{Reply, Shared};

pub async fn describe(State(admin): Shared) -> Json<Value> {
    let Some(cluster) = &admin.cluster else { return Json(json!({ "name": null, "members": [] })) };
    let members = cluster.members.load_full();
    let position = cluster.position();
    let newest = cluster.newest.load(SeqCst);
    let described = members.all.iter().zip(members.shares()).map(|(member, share)| {
        let report = *member.report.lock();
        let theirs = if cluster.is_self(member) { position } else { report.position };
        let sequence = (theirs.stream == position.stream).then_some(theirs.sequence);
        json!({
            "node": member.node,
            "address": member.card.address,
            "weight": member.card.weight,
            "spare": member.card.spare,
            "placement": member.card.placement,
            "share": share,
            "state": member.state(),
            "position": sequence,
            "lag": sequence.map(|sequence| newest.saturating_sub(sequence)),
            "load": report.load,
            "silent_seconds": report.heard.elapsed().as_secs(),
        })
    });
    Json(json!({
        "name": cluster.settings.name,
        "node": cluster.settings.node,
        "placement": cluster.settings.placement.name(),
        "current": cluster.is_current(),
        "fault": *cluster.fault.lock(),
        "stream": format!("{:x}", position.stream),
        "position": position.sequence,
        "unlogged_purges": cluster.unlogged.load(SeqCst),
        "members": described.collect::<Vec<_>>(),
    }))
}

pub async fn remove(
    State(admin): Shared,
    node: Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Reply {
    let Path(node) = node?;
    let missing = || ApiError::new(StatusCode::NOT_FOUND, format!("no member is named {node:?}"));
    let cluster = admin.cluster.as_ref().ok_or_else(missing)?;
    let instance = cluster.members.load().named(&node).ok_or_else(missing)?.card.instance;
    let unavailable =
        |error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("nothing was changed: {error}"));
    cluster.remove(&node, instance).await.map_err(unavailable)?;
    Ok(Json(json!({ "status": "removed", "node": node })))
}
