//! `GET /stats`: the counters and gauges as JSON.

use axum::Json;
use http::Uri;
use serde_json::{Map, Value, json};

use super::scope::Scope;
use super::troubles;
use crate::admin::error::ApiError;
use crate::admin::state::Reply;
use crate::clock::Time;
use crate::config::Site;
use crate::observe::{Count, Counters, Gauge, Reason, Verdict};
use crate::origin::Backend;
use crate::origin::probes::probe_quiet;

pub async fn stats(scope: Scope, uri: Uri) -> Reply {
    let Scope { admin, snapshot, .. } = &scope;
    let origins: Vec<_> =
        snapshot.origins.backends().iter().filter(|backend| scope.covers(&backend.site)).collect();
    let probe =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).find(|(name, _)| name == "probe");
    let probes = probe.map_or(Ok(false), |(_, value)| value.parse());
    if probes.map_err(|_| ApiError::bad_request("`probe` is true or false"))? {
        probe_quiet(snapshot, &origins, admin.clock.now()).await;
    }
    let counters = &admin.counters;
    let (flights, waiters) = admin.flights.size();
    let (objects, stored_bytes) = admin.store.size();
    let now = admin.clock.now();
    let whole_edge = json!({
        "disk": disk(&scope),
        "cluster": admin.cluster.as_ref().map(|cluster| json!({ "members": cluster.members.load().all.len(), "fault": *cluster.fault.lock() })),
        "version": env!("CARGO_PKG_VERSION"),
        "pid": std::process::id(),
        "started": admin.started.0.rfc3339().to_string(),
        "uptime_seconds": admin.started.1.elapsed().as_secs(),
        "peer_requests": counters.count(Count::PeerRequests),
        "peer_errors": counters.count(Count::PeerErrors),
        "peer_requests_served": counters.count(Count::PeerRequestsServed),
        "flights": flights,
        "waiters": waiters,
        "objects": objects,
        "stored_bytes": stored_bytes,
        "memory_bytes": admin.store.memory_used(),
        "memory_limit": snapshot.config.cache.memory,
        "purges": counters.count(Count::Purges),
        "purges_widened": counters.count(Count::PurgesWidened),
        "purge_marks": admin.store.ledger.marks(),
        "objects_freed": counters.count(Count::ObjectsFreed),
        "log_lines_dropped": counters.count(Count::LogLinesDropped),
        "connections_refused": counters.count(Count::ConnectionsRefused),
        "clients_dropped": counters.count(Count::ClientsDropped),
        "idle_connections_closed": counters.count(Count::IdleConnectionsClosed),
        "connections": admin.visitor_tokens.len(),
        "idle_connections": counters.gauge(Gauge::IdleConnections),
        "dictionary_bytes": admin.store.dictionaries.bytes_held(),
        "visitor_memory_bytes": admin.store.budget.for_visitors(),
        "visitor_memory_limit": snapshot.config.cache.visitor_memory,
    });
    let scoped = json!({
        "site": scope.name(),
        "site_names": snapshot.config.sites.all.iter().map(|site| &*site.name).collect::<Vec<_>>(),
        "sites": scope.sites().map(|one| site(&scope, one)).collect::<Vec<_>>(),
        "origins": origins.iter().map(|backend| origin(backend, now)).collect::<Vec<_>>(),
        "troubles": troubles::of(&scope),
    });
    let stored = scope.site().map(|_| stored(scope.counters()));
    Ok(Json(merged([whole_edge, scoped, traffic(scope.counters())].into_iter().chain(stored))))
}

/// The figures that both the whole edge and a site have.
fn traffic(counters: &Counters) -> Value {
    let [hits, misses, stale, revalidated, bypassed] = Verdict::ALL.map(|verdict| counters.verdict(verdict));
    let cacheable = hits + misses + stale + revalidated;
    let answers = counters.answers();
    let reasons = Reason::ALL.iter().map(|reason| (reason.token().to_owned(), counters.reason(*reason)));
    let reasons: Map<_, _> =
        reasons.filter(|(_, count)| *count > 0).map(|(token, count)| (token, count.into())).collect();
    let share = |count: u64| count as f64 / answers.total().max(1) as f64;
    json!({
        "requests": cacheable + bypassed,
        "hits": hits,
        "misses": misses,
        "stale": stale,
        "revalidated": revalidated,
        "bypassed": bypassed,
        "errors": answers.errors,
        "hit_ratio": (hits + stale) as f64 / cacheable.max(1) as f64,
        "shares": {
            "hits": share(answers.hits),
            "misses": share(answers.misses),
            "bypasses": share(answers.bypasses),
            "errors": share(answers.errors),
        },
        "waiting": counters.gauge(Gauge::Waiting),
        "collapsed": counters.count(Count::Collapsed),
        "shed": counters.count(Count::Shed),
        "prioritized": counters.count(Count::WentFirst),
        "refetched": counters.count(Count::Refetches),
        "bytes_sent": counters.count(Count::BytesSent),
        "origin_fetches": counters.count(Count::OriginFetches),
        "origin_errors": counters.count(Count::OriginErrors),
        "evictions": counters.count(Count::Evictions),
        "reasons": reasons,
    })
}

fn stored(site: &Counters) -> Value {
    json!({ "objects": site.gauge(Gauge::Objects), "stored_bytes": site.gauge(Gauge::StoredBytes) })
}

fn site(scope: &Scope, site: &Site) -> Value {
    let origins = &scope.snapshot.origins;
    let counters = &origins.counters_of(site.id).own;
    let limits = &origins.limits_by_site()[site.id].1;
    let (fetches, queued, streams) = limits.load();
    let load = json!({
        "name": &*site.name,
        "fetches": fetches,
        "max_fetches": limits.settings.max_fetches,
        "queued": queued,
        "crawler_allowance": limits.allowance(),
        "streams": streams,
        "transfers": limits.transfers(),
    });
    merged([load, traffic(counters), stored(counters)])
}

fn origin(backend: &Backend, now: Time) -> Value {
    let condition = backend.condition(now);
    let seconds_since = |time| now.since(time).as_secs();
    json!({
        "site": &*backend.site,
        "url": backend.url.to_string(),
        "up": backend.is_up(),
        "state": condition.state.token(),
        "takes_connections": condition.takes_connections,
        "waiting": condition.waiting,
        "recent_failures": condition.failures,
        "last_failure": condition.last_failure.map(|(time, cause)| json!({ "seconds_ago": seconds_since(time), "cause": cause })),
        "last_answer_seconds_ago": condition.last_answer.map(seconds_since),
    })
}

fn disk(scope: &Scope) -> Option<Value> {
    let disk = scope.admin.store.disk.as_ref()?;
    let counters = &scope.admin.counters;
    let (files, bytes, queued) = disk.size();
    Some(json!({
        "files": files,
        "bytes": bytes,
        "limit": disk.capacity,
        "queued": queued,
        "reads": counters.count(Count::DiskReads),
        "writes": counters.count(Count::DiskWrites),
        "writes_skipped": counters.count(Count::DiskWritesSkipped),
        "evictions": counters.count(Count::DiskEvictions),
        "errors": counters.count(Count::DiskErrors),
        "fault": disk.fault(),
    }))
}

/// The fields of several objects. A later one's replace an earlier one's.
fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = objects.into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    fields.flatten().collect()
}
