//! `GET /stats` and `GET /top`: the counters, gauges and busiest URLs as JSON.

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};

use super::state::Shared;
use crate::observe::{Count, FORWARDS, Reason, Verdict};

pub async fn stats(State(admin): Shared) -> Json<Value> {
    let snapshot = admin.snapshot.load();
    let counters = &admin.counters;
    let [hits, misses, stale, revalidated, bypassed] = Verdict::ALL.map(|verdict| counters.verdict(verdict));
    let cacheable = hits + misses + stale + revalidated;
    let reasons = Reason::ALL.iter().map(|reason| (reason.token().to_owned(), counters.reason(*reason)));
    let reasons: Map<_, _> =
        reasons.filter(|(_, count)| *count > 0).map(|(token, count)| (token, count.into())).collect();
    let ((objects, stored_bytes), (flights, waiters)) = (admin.store.size(), admin.flights.size());
    let sites = snapshot.origins.limits_by_site().iter().map(|(name, limits)| {
        let (fetches, queued, streams) = limits.load();
        json!({ "name": &**name, "fetches": fetches, "max_fetches": limits.settings.max_fetches, "queued": queued, "streams": streams, "transfers": limits.transfers() })
    });
    let origins = snapshot.origins.backends().iter();
    let origins = origins.map(
        |backend| json!({ "site": &*backend.site, "url": backend.url.to_string(), "up": backend.is_up() }),
    );
    let disk = admin.store.disk.as_ref().map(|disk| {
        let (files, bytes, queued) = disk.size();
        json!({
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
        })
    });
    Json(json!({
        "disk": disk,
        "cluster": admin.cluster.as_ref().map(|cluster| json!({ "members": cluster.members.load().all.len(), "fault": *cluster.fault.lock() })),
        "version": env!("CARGO_PKG_VERSION"),
        "pid": std::process::id(),
        "uptime_seconds": admin.started.elapsed().as_secs(),
        "requests": cacheable + bypassed,
        "hits": hits,
        "misses": misses,
        "stale": stale,
        "revalidated": revalidated,
        "bypassed": bypassed,
        "hit_ratio": (hits + stale) as f64 / cacheable.max(1) as f64,
        "collapsed": counters.count(Count::Collapsed),
        "shed": counters.count(Count::Shed),
        "bytes_sent": counters.count(Count::BytesSent),
        "origin_fetches": counters.count(Count::OriginFetches),
        "origin_errors": counters.count(Count::OriginErrors),
        "peer_requests": counters.count(Count::PeerRequests),
        "peer_errors": counters.count(Count::PeerErrors),
        "peer_requests_served": counters.count(Count::PeerRequestsServed),
        "flights": flights,
        "waiters": waiters,
        "objects": objects,
        "stored_bytes": stored_bytes,
        "memory_bytes": admin.store.memory_used(),
        "memory_limit": snapshot.config.cache.memory,
        "evictions": counters.count(Count::Evictions),
        "purges": counters.count(Count::Purges),
        "purges_widened": counters.count(Count::PurgesWidened),
        "purge_marks": admin.store.ledger.marks(),
        "objects_freed": counters.count(Count::ObjectsFreed),
        "log_lines_dropped": counters.count(Count::LogLinesDropped),
        "connections_refused": counters.count(Count::ConnectionsRefused),
        "clients_dropped": counters.count(Count::ClientsDropped),
        "visitor_memory_bytes": admin.store.budget.for_visitors(),
        "reasons": reasons,
        "sites": sites.collect::<Vec<_>>(),
        "origins": origins.collect::<Vec<_>>(),
    }))
}

pub async fn top(State(admin): Shared) -> Json<Value> {
    const SHOWN: usize = 25;
    let (top, now) = (&admin.counters.top, admin.clock.now());
    let hottest = top.requested.lock().heaviest(SHOWN, now).into_iter();
    let hottest = hottest.map(|(url, tally)| json!({ "url": url, "requests": tally.requests }));
    let costliest = top.fetched.lock().heaviest(SHOWN, now).into_iter().map(
        |((url, reason), tally)| json!({ "url": url, "reason": reason, "requests": tally.requests, "origin_ms": tally.weight }),
    );
    let reasons = top.causes.lock().heaviest(SHOWN, now).into_iter().map(|(token, tally)| {
        let forwards = FORWARDS.iter().map(|forward| (forward.token(), forward.cause()));
        let mut causes = Reason::ALL.iter().map(|reason| (reason.token(), reason.cause())).chain(forwards);
        let cause = causes.find(|(known, _)| *known == token).map(|(_, cause)| cause);
        json!({ "reason": token, "cause": cause, "requests": tally.requests, "origin_ms": tally.weight })
    });
    Json(json!({
        "hottest": hottest.collect::<Vec<_>>(),
        "costliest": costliest.collect::<Vec<_>>(),
        "reasons": reasons.collect::<Vec<_>>(),
    }))
}
