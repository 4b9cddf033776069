//! Continuing `traceparent`, and sending spans to a collector.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;
use selvedge::Config;

use super::tailing::watch;
use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

fn traced(collector: &Origin, sample: f64, site: &str) -> Rig {
    let top = format!("tracing.otlp = '{}'\ntracing.sample = {sample}", collector.url());
    Rig::configured(&top, site, Origin::new(|_| cached("page")))
}

fn spans(collector: &Origin) -> Vec<Span> {
    let batches =
        collector.seen().into_iter().map(|call| ExportTraceServiceRequest::decode(&*call.body).unwrap());
    let scopes = batches.flat_map(|batch| batch.resource_spans).flat_map(|resource| resource.scope_spans);
    scopes.flat_map(|scope| scope.spans).collect()
}

/// The trace, the span and the flags that the origin was last sent.
fn at_origin(rig: &Rig) -> [String; 3] {
    let header = rig.origin.last().header("traceparent");
    let parts: Vec<_> = header.strip_prefix("00-").unwrap().split('-').map(String::from).collect();
    parts.try_into().unwrap()
}

#[test]
fn with_tracing_off_the_header_passes_unchanged_and_its_id_is_logged() {
    let rig = Rig::answering(cached("page"));
    let mut lines = watch(&rig, "");
    rig.get_with("/", &format!("traceparent: 00-{TRACE}-{CALLER}-01"));
    assert_eq!(at_origin(&rig), [TRACE, CALLER, "01"]);
    assert_eq!(lines.next().unwrap()["trace_id"], TRACE);
    rig.get("/other");
    assert!(!rig.origin.last().has("traceparent") && lines.next().unwrap()["trace_id"].is_null());
}

#[test]
fn a_callers_trace_goes_on_through_the_edge_to_the_origin() {
    let collector = Origin::new(|_| ok(""));
    let rig = traced(&collector, 0.0, "");
    rig.get_with("/?token=secret", &format!("traceparent: 00-{TRACE}-{CALLER}-01\ntracestate: a=b"));
    let [trace, parent, flags] = at_origin(&rig);
    assert_eq!([&*trace, &flags, &rig.origin.last().header("tracestate")], [TRACE, "01", "a=b"]);
    until("the collector has spans", || collector.count() > 0);
    let spans = spans(&collector);
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    assert!(spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE));
    assert_eq!(hex::encode(&named("GET").parent_span_id), CALLER);
    assert_eq!(named("origin").parent_span_id, named("GET").span_id);
    assert_eq!(hex::encode(&named("origin").span_id), parent);
    assert_eq!(collector.last().target(), "/v1/traces");
    assert!(!collector.last().body.windows(6).any(|text| text == b"secret"));
}

#[test]
fn only_sampled_requests_are_exported_and_a_stop_sends_what_is_queued() {
    for (sample, flags, exported) in [(1.0, "01", 2), (0.0, "00", 0)] {
        let collector = Origin::new(|_| ok(""));
        let rig = traced(&collector, sample, "");
        rig.get_with("/unsampled", &format!("traceparent: 00-{TRACE}-{CALLER}-00"));
        assert_eq!([&at_origin(&rig)[0], &at_origin(&rig)[2]], [TRACE, "00"]);
        assert_eq!([rig.get("/").cache(), rig.get("/").cache()], ["MISS", "HIT"]);
        assert_eq!(at_origin(&rig)[2], flags);
        block_on(rig.edge.shutdown());
        let roots: Vec<_> = spans(&collector).into_iter().filter(|span| span.name == "GET").collect();
        assert_eq!(roots.len(), exported);
        assert!(
            roots.iter().all(|span| span.parent_span_id.is_empty() && hex::encode(&span.trace_id) != TRACE)
        );
    }
}

#[test]
fn a_header_that_is_not_valid_begins_a_new_trace() {
    let collector = Origin::new(|_| ok(""));
    let rig = traced(&collector, 0.0, "bypass = true");
    let valid = format!("00-{TRACE}-{CALLER}-01");
    for (header, is_valid) in [
        (format!("cc-{TRACE}-{CALLER}-09-more"), true),
        (format!("{valid}-more"), false),
        (format!("{valid}\ntraceparent: {valid}"), false),
        (valid.to_uppercase(), false),
        (valid.replacen("00", "ff", 1), false),
        (valid.replace(CALLER, &"0".repeat(16)), false),
        (valid.replace(TRACE, &"0".repeat(32)), false),
        ("é".into(), false),
    ] {
        let lines = format!("GET / HTTP/1.1\nhost: site.test\ntracestate: a=b\ntraceparent: {header}\n\n");
        Connection::raw(rig.address(), lines.replace('\n', "\r\n")).whole_reply();
        let [trace, _, flags] = at_origin(&rig);
        let is_continued = [trace == TRACE, flags == "01", rig.origin.last().has("tracestate")];
        assert_eq!((is_continued, trace.len()), ([is_valid; 3], 32), "{header}");
    }
}

#[test]
fn a_collector_that_hangs_or_fails_costs_spans_and_no_requests() {
    let gate = Gate::new();
    let collector = Origin::new(|_| ok(""));
    collector.answer(status(503).after(&gate));
    let rig = traced(&collector, 1.0, "");
    let counted = |name: &str| {
        let metrics = rig.admin("/metrics").send().text();
        let mut lines =
            metrics.lines().filter(|line| line.starts_with(&format!("selvedge_{name}_traces_total")));
        lines.any(|line| !line.ends_with(" 0"))
    };
    rig.get("/");
    gate.expect(1);
    until("the queue overflows", || (0..500).all(|_| rig.get("/").cache() == "HIT") && counted("dropped"));
    assert!(!counted("exported"));
    collector.answer(ok(""));
    gate.open();
    until("spans arrive again", || counted("exported"));
}

#[test]
fn a_mistaken_setting_is_named() {
    for (settings, cause) in [
        ("tracing.sample = 0.5", "http://127.0.0.1:4318"),
        ("tracing.otlp = 'collector:4317'", "OTLP over HTTP"),
        ("tracing.otlp = 'collector:4318'\ntracing.sample = 5", "write 0.01"),
    ] {
        let error =
            Config::from_toml(&Rig::toml(settings, "origins = ['http://a']")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
