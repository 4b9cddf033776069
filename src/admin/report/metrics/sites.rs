//! The metrics that have a `site` label.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::family::{Labels, family, histograms};
use crate::admin::state::Admin;
use crate::clock::Time;
use crate::observe::{Count, Counters, Gauge, Latency, Reason, Verdict};
use crate::origin::{Backend, ConfigSnapshot, OriginLimits, State};

const COUNTS: [(Count, &str, &str); 5] = [
    (Count::BytesSent, "site_sent_bytes", "Bytes of body sent to a site's clients."),
    (Count::Shed, "site_shed_requests", "A site's requests that its origin's queue had no room for."),
    (Count::OriginFetches, "site_origin_requests", "Requests sent to a site's origins."),
    (Count::OriginErrors, "site_origin_errors", "Those that failed or got 500, 502, 503 or 504."),
    (Count::Evictions, "site_evictions", "A site's objects evicted from memory."),
];
const GAUGES: [(Gauge, &str, &str); 3] = [
    (Gauge::Waiting, "site_waiting_requests", "A site's requests that have no answer yet."),
    (Gauge::Objects, "site_objects", "A site's URLs in memory."),
    (Gauge::StoredBytes, "site_stored_bytes", "Memory that they hold, without compressed copies."),
];
const LATENCIES: [(Latency, &str, &str); 2] = [
    (Latency::Response, "site_response_seconds", "Time from the head of a site's request to its response's."),
    (Latency::Origin, "site_origin_response_seconds", "Time that a site's origins take to send a head."),
];

pub fn encode(admin: &Admin, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let snapshot = admin.snapshot.load();
    encode_traffic(&snapshot, out)?;
    encode_limits(&snapshot, out)?;
    encode_origins(&snapshot, admin.clock.now(), out)
}

fn encode_traffic(snapshot: &ConfigSnapshot, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let sites = || {
        let sites = snapshot.config.sites.all.iter();
        sites.map(|site| (vec![("site", site.name.to_string())], &snapshot.origins.counters_of(site.id).own))
    };
    let each = |figure: &dyn Fn(&Counters) -> u64| {
        sites().map(|(site, own)| (site, figure(own))).collect::<Vec<_>>()
    };
    let with = |label, value: String, values: Vec<(Labels, u64)>| {
        values.into_iter().map(move |(site, count)| ([site, vec![(label, value.clone())]].concat(), count))
    };
    let verdicts = Verdict::ALL.into_iter().flat_map(|verdict| {
        with("outcome", verdict.token().to_ascii_lowercase(), each(&|own| own.verdict(verdict)))
    });
    family(out, MetricType::Counter, "site_requests", "A site's requests, by X-Cache.", verdicts.collect())?;
    let classes =
        (1..=5).flat_map(|digit| with("class", format!("{digit}xx"), each(&|own| own.status_class(digit))));
    family(
        out,
        MetricType::Counter,
        "site_responses",
        "Its responses, by the class of their status.",
        classes.collect(),
    )?;
    for (count, name, help) in COUNTS {
        family(out, MetricType::Counter, name, help, each(&|own| own.count(count)))?;
    }
    let refused = each(&|own| own.reason(Reason::UnknownPath));
    family(
        out,
        MetricType::Counter,
        "site_unknown_path_refusals",
        "Requests that unknown_path_share refused.",
        refused,
    )?;
    for (gauge, name, help) in GAUGES {
        family(out, MetricType::Gauge, name, help, each(&|own| own.gauge(gauge)))?;
    }
    LATENCIES.into_iter().try_for_each(|latency| histograms(out, latency, sites()))
}

fn encode_limits(snapshot: &ConfigSnapshot, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let mut gauge = |name, help, figure: fn(&OriginLimits) -> usize| {
        let sites = snapshot.origins.limits_by_site().iter();
        let values = sites.map(|(site, limits)| (vec![("site", site.to_string())], figure(limits) as u64));
        family(out, MetricType::Gauge, name, help, values.collect())
    };
    gauge("origin_active_requests", "Requests at a site's origins.", |limits| limits.load().0)?;
    gauge("origin_max_requests", "The setting max_fetches.", |limits| limits.settings.max_fetches)?;
    gauge("origin_queued_requests", "Requests that wait for a turn.", |limits| limits.load().1)?;
    gauge(
        "origin_crawler_allowance",
        "Pages at once for clients without hits; 0 while there is no limit.",
        |limits| limits.allowance().unwrap_or(0),
    )?;
    gauge("origin_streams", "Tunnels and event streams.", |limits| limits.load().2)
}

fn encode_origins(snapshot: &ConfigSnapshot, now: Time, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let mut gauge = |name, help, figure: &dyn Fn(&Backend) -> u64| {
        let labels =
            |backend: &Backend| vec![("site", backend.site.to_string()), ("origin", backend.url.to_string())];
        // Routes that trust different roots have a backend each, under the same labels.
        let values: BTreeMap<_, _> =
            snapshot.origins.backends().iter().map(|backend| (labels(backend), figure(backend))).collect();
        family(out, MetricType::Gauge, name, help, values.into_iter().collect())
    };
    gauge("origin_up", "Whether an origin is in use.", &|backend| backend.is_up().into())?;
    gauge("origin_overdue_requests", "Requests that have waited 5 s for its answer.", &|backend| {
        backend.condition(now).overdue as u64
    })?;
    gauge("origin_silent_seconds", "How long requests have waited while it answered none.", &|backend| {
        backend.condition(now).silence.as_secs()
    })?;
    let mut states = BTreeMap::new();
    for backend in snapshot.origins.backends() {
        let present = backend.condition(now).state;
        for state in State::ALL {
            let labels = vec![
                ("site", backend.site.to_string()),
                ("origin", backend.url.to_string()),
                ("state", state.token().to_owned()),
            ];
            states.insert(labels, u64::from(state == present));
        }
    }
    let help = "1 for the state that an origin is in, and 0 for the others.";
    family(out, MetricType::Gauge, "origin_state", help, states.into_iter().collect())
}
