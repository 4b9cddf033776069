//! `GET /metrics`, for Prometheus. Label values come from fixed lists or the configuration, never from a visitor.

mod family;
mod sites;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::extract::State;
use axum::response::IntoResponse;
use http::{StatusCode, header};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use self::family::{family, histograms};
use crate::admin::error::ApiError;
use crate::admin::state::{Admin, Shared};
use crate::observe::{Count, FORWARDS, Gauge, Latency, Reason, Verdict};

const COUNTS: [(Count, &str, &str); 27] = [
    (Count::BytesSent, "sent_bytes", "Bytes of body sent to clients."),
    (Count::Collapsed, "coalesced_requests", "Requests that shared another's fetch."),
    (Count::Shed, "shed_requests", "Requests that the origin's queue had no room for."),
    (Count::OriginFetches, "origin_requests", "Requests sent to origins."),
    (Count::OriginErrors, "origin_errors", "Requests to origins that failed or got 500, 502, 503 or 504."),
    (Count::OriginRetries, "origin_retries", "Requests sent again, as after a connection closed."),
    (Count::BackgroundRefreshes, "background_fetches", "Fetches that no client waited for."),
    (Count::WentFirst, "prioritized_requests", "Requests that passed another in an origin's queue."),
    (Count::Refetches, "refetched_pages", "Hot pages fetched again after a purge."),
    (Count::Evictions, "evictions", "Objects evicted from memory."),
    (Count::Purges, "purges", "Purges applied, from any source."),
    (
        Count::PurgesWidened,
        "widened_purges",
        "Purges that took their whole site, for lack of room for their marks.",
    ),
    (Count::ObjectsFreed, "purged_objects", "Purged objects freed from memory."),
    (Count::DiskReads, "disk_reads", "Objects read from disk."),
    (Count::DiskWrites, "disk_writes", "Objects written to disk."),
    (Count::DiskWritesSkipped, "disk_skipped_writes", "Objects not written, for lack of time or room."),
    (Count::DiskEvictions, "disk_evictions", "Files evicted from disk."),
    (Count::DiskErrors, "disk_errors", "Damaged files, and failed reads and writes."),
    (Count::PeerRequests, "peer_requests", "Requests sent to other nodes."),
    (Count::PeerErrors, "peer_errors", "Requests to other nodes that failed."),
    (Count::PeerRequestsServed, "peer_served_requests", "Requests answered for other nodes."),
    (Count::ConnectionsRefused, "refused_connections", "Connections refused at the limit."),
    (
        Count::IdleConnectionsClosed,
        "closed_idle_connections",
        "Idle connections that were closed to make room.",
    ),
    (Count::ClientsDropped, "dropped_clients", "Slow connections and streams that were ended to make room."),
    (Count::TracesExported, "exported_traces", "Sampled requests whose spans the collector has taken."),
    (
        Count::TracesDropped,
        "dropped_traces",
        "Sampled requests whose spans were lost to a slow or failing collector.",
    ),
    (Count::LogLinesDropped, "dropped_log_lines", "Lines that the access log's reader was too slow for."),
];

/// Reads the edge's own counters when it is scraped, so that requests pay nothing more.
struct Metrics(Arc<Admin>);

pub async fn metrics(State(admin): Shared) -> Result<impl IntoResponse, ApiError> {
    let mut registry = Registry::with_prefix("selvedge");
    let mut text = String::new();
    registry.register_collector(Box::new(Metrics(admin)));
    prometheus_text::encode(&mut text, &registry)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.encode_counters(&mut out)?;
        self.encode_gauges(&mut out)?;
        sites::encode(&self.0, &mut out)
    }
}

impl Metrics {
    fn encode_counters(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let counters = &self.0.counters;
        let mut counter = |name, help, values| family(out, MetricType::Counter, name, help, values);
        let by = |label, value: &str, count| (vec![(label, value.to_ascii_lowercase())], count);
        let verdicts = Verdict::ALL.map(|verdict| by("outcome", verdict.token(), counters.verdict(verdict)));
        counter("requests", "Requests, by X-Cache.", verdicts.into())?;
        let classes = (1..=5).map(|digit| by("class", &format!("{digit}xx"), counters.status_class(digit)));
        counter("responses", "Responses, by the class of their status.", classes.collect())?;
        let forwards = FORWARDS.map(|forward| by("fwd", forward.token(), counters.forward(forward)));
        counter(
            "forwarded_requests",
            "Requests that the store did not answer, by fwd in Cache-Status.",
            forwards.into(),
        )?;
        let reasons = Reason::ALL.iter().map(|reason| by("reason", reason.token(), counters.reason(*reason)));
        counter("reasons", "Requests, by detail in Cache-Status.", reasons.collect())?;
        for (count, name, help) in COUNTS {
            counter(name, help, vec![(vec![], counters.count(count))])?;
        }
        let latencies = [
            (Latency::Response, "response_seconds", "Time from a request's head to its response's head."),
            (Latency::Origin, "origin_response_seconds", "Time that origins take to send a head."),
        ];
        latencies.into_iter().try_for_each(|latency| histograms(out, latency, [(vec![], &**counters)]))
    }

    fn encode_gauges(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let admin = &self.0;
        let snapshot = self.0.snapshot.load();
        let mut gauge = |name, help, values| family(out, MetricType::Gauge, name, help, values);
        let one = |value: u64| vec![(vec![], value)];
        let (flights, waiters) = admin.flights.size();
        gauge(
            "build_info",
            "The version that runs.",
            vec![(vec![("version", env!("CARGO_PKG_VERSION").into())], 1)],
        )?;
        gauge("uptime_seconds", "Time since the edge started.", one(admin.started.1.elapsed().as_secs()))?;
        gauge("objects", "URLs in memory.", one(admin.store.size().0))?;
        gauge("memory_bytes", "Memory that the cache holds.", one(admin.store.memory_used()))?;
        gauge(
            "visitor_memory_bytes",
            "Memory that is counted for connections and requests.",
            one(admin.store.budget.for_visitors()),
        )?;
        gauge("connections", "Visitors' connections that are open.", one(admin.visitor_tokens.len() as u64))?;
        gauge(
            "idle_connections",
            "Those that are between requests.",
            one(admin.counters.gauge(Gauge::IdleConnections)),
        )?;
        gauge(
            "visitor_memory_limit_bytes",
            "The setting cache.visitor_memory.",
            one(snapshot.config.cache.visitor_memory),
        )?;
        gauge("memory_limit_bytes", "The setting cache.memory.", one(snapshot.config.cache.memory))?;
        gauge(
            "purge_marks",
            "Purged selectors that have yet to be swept.",
            one(admin.store.ledger.marks() as u64),
        )?;
        gauge("flights", "Fetches under way.", one(flights as u64))?;
        gauge("waiters", "Requests that wait for one of them.", one(waiters as u64))?;
        if let Some(disk) = &admin.store.disk {
            let (files, bytes, _) = disk.size();
            gauge(
                "disk_up",
                "Whether the disk and its journal can be written.",
                one(disk.fault().is_none().into()),
            )?;
            gauge("disk_files", "Objects and slices on disk.", one(files as u64))?;
            gauge("disk_bytes", "Room that they take.", one(bytes))?;
            gauge("disk_limit_bytes", "The setting disk.size.", one(disk.capacity))?;
        }
        if let Some(cluster) = &admin.cluster {
            let members = cluster.members.load();
            let position = cluster.position().sequence;
            gauge(
                "cluster_current",
                "Whether this node has confirmed that it is up to date.",
                one(cluster.is_current().into()),
            )?;
            gauge(
                "cluster_lag_entries",
                "Entries of the log that it has yet to apply.",
                one(cluster.newest.load(SeqCst).saturating_sub(position)),
            )?;
            gauge(
                "cluster_unlogged_purges",
                "Purges that have yet to reach the log.",
                one(cluster.unlogged.load(SeqCst) as u64),
            )?;
            gauge("cluster_members", "Members of the cluster.", one(members.all.len() as u64))?;
            let silent = members.all.iter().filter(|member| member.is_silent()).count();
            gauge("cluster_silent_members", "Those that are not being heard from.", one(silent as u64))?;
            let disagreeing =
                members.all.iter().filter(|member| cluster.disagrees_with(&member.card)).count();
            gauge(
                "cluster_disagreeing_members",
                "Those with another placement than this node's.",
                one(disagreeing as u64),
            )?;
        }
        Ok(())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Metrics")
    }
}
