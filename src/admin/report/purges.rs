//! `GET /purges`: the record of recent purges and deliveries.

use axum::Json;
use serde_json::{Value, json};

use super::scope::Scope;
use crate::invalidate::{Handled, Record};

pub async fn purges(scope: Scope) -> Json<Value> {
    let describe = |(number, Record { time, source, event, result, omitted, notes, detail })| {
        let (status, id, selectors) = match result {
            Handled::Purged(id, purge) => ("purged", Some(id), Some(purge)),
            Handled::Ignored => ("ignored", None, None),
            Handled::Refused | Handled::Unauthorised => ("refused", None, None),
        };
        json!({
            "number": number,
            "id": id,
            "time": time.rfc3339().to_string(),
            "source": source,
            "event": event,
            "status": status,
            "selectors": selectors,
            "selectors_omitted": omitted,
            "urls": detail.urls,
            "matched": detail.matched,
            "freed": id.map_or(0, |id| scope.admin.store.freed_by(id)),
            "notes": notes,
        })
    };
    let records = scope.admin.invalidator.history.recent().into_iter();
    let records = records.filter(|(_, record)| scope.site().is_none() || may_concern(record, &scope));
    Json(json!({ "purges": records.map(describe).collect::<Vec<_>>() }))
}

/// False if the record is known to be about other sites alone.
fn may_concern(record: &Record, scope: &Scope) -> bool {
    let config = &scope.snapshot.config;
    let Handled::Purged(_, purge) = &record.result else {
        let hook = config.webhooks.iter().find(|hook| hook.source() == record.source);
        return hook.is_none_or(|hook| scope.covers(&hook.site));
    };
    if let Some(site) = &purge.site {
        return scope.covers(site);
    }
    let sent = &record.detail.urls;
    if sent.iter().any(|url| url.site.as_ref().is_none_or(|site| scope.covers(site))) {
        return true;
    }
    // Each is written as a host, if it has one, and then a path.
    let mut hosts = [&purge.prefixes, &purge.hosts, &purge.links_to]
        .into_iter()
        .chain(sent.is_empty().then_some(&purge.urls))
        .flatten()
        .filter_map(|place| place.split('/').next());
    let is_ours = |host: &str| {
        matches!(host, "" | "*") || config.sites.for_host(host).is_some_and(|site| scope.covers(&site.name))
    };
    purge.all || !purge.tags.is_empty() || record.omitted > 0 || hosts.any(is_ours)
}
