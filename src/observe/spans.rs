//! Sampled requests as OpenTelemetry spans. A request only adds to a queue, so a collector that is down or slow costs
//! spans and never time.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use prost::Message;
use tokio::sync::mpsc;

use super::timing::milliseconds;
use super::trace::new_span_id;
use super::{Count, Counters, LogLine, Step, Trace, without_secrets};

/// How many requests' spans may wait for the collector.
const MAX_QUEUED: usize = 2048;
/// A longer text is cut to this many bytes, which bounds the queue's memory.
const MAX_TEXT: usize = 512;
/// A shorter wait gets no span of its own.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// The spans of one request.
pub struct Spans(Vec<Span>);

pub struct SpanQueue {
    sender: mpsc::Sender<Spans>,
    counters: Arc<Counters>,
}

impl SpanQueue {
    pub fn new(counters: Arc<Counters>) -> (Self, mpsc::Receiver<Spans>) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        (Self { sender, counters }, receiver)
    }

    pub fn record(&self, line: &LogLine<'_>, trace: &Trace) {
        match self.sender.try_reserve() {
            Ok(place) => place.send(Spans::of(line, trace)),
            Err(_) => self.counters.add(Count::TracesDropped, 1),
        }
    }
}

impl Spans {
    /// One for the whole request, and under it one for the call to the origin and one for each wait. A step that was
    /// taken several times has one span, from its first start to its last end.
    fn of(line: &LogLine<'_>, trace: &Trace) -> Self {
        let arrived = Duration::from_millis(line.arrived.0);
        let span =
            |id: [u8; 8], parent: Option<[u8; 8]>, name: &str, began: Duration, ended: Duration| Span {
                trace_id: trace.onward.trace.into(),
                span_id: id.into(),
                parent_span_id: parent.map(Vec::from).unwrap_or_default(),
                name: name.into(),
                kind: SpanKind::Internal.into(),
                start_time_unix_nano: (arrived + began).as_nanos() as u64,
                end_time_unix_nano: (arrived + ended).as_nanos() as u64,
                ..Span::default()
            };
        let mut spans = vec![Span {
            kind: SpanKind::Server.into(),
            attributes: request_attributes(line),
            status: error_if(line.status.is_server_error()),
            ..span(trace.span, trace.caller, &cut(line.request.method()), Duration::ZERO, line.took)
        }];
        let timing = line.timing;
        let call: Vec<_> =
            [Step::Connect, Step::Origin].into_iter().filter_map(|step| timing.of(step)).collect();
        if let Some(first) = call.first() {
            let status = line.outcome.origin_status;
            let mut attributes =
                Vec::from_iter(timing.asked.origin.as_deref().map(|url| text("selvedge.origin", url)));
            attributes.extend(status.map(|status| status_attribute(status.as_u16())));
            let began = call.iter().fold(first.began, |began, time| began.min(time.began));
            let ended = call.iter().fold(first.ended, |ended, time| ended.max(time.ended));
            spans.push(Span {
                kind: SpanKind::Client.into(),
                attributes,
                status: error_if(status.unwrap_or(line.status).is_server_error()),
                ..span(trace.onward.span, Some(trace.span), Step::Origin.token(), began, ended)
            });
        }
        for step in [Step::Queue, Step::Connect, Step::Wait, Step::Visitor] {
            if let Some(time) = timing.of(step).filter(|time| time.took >= SHORTEST_WAIT) {
                let parent = if step == Step::Connect { trace.onward.span } else { trace.span };
                spans.push(span(new_span_id(), Some(parent), step.token(), time.began, time.ended));
            }
        }
        Self(spans)
    }

    /// The body of an OTLP/HTTP request, in protobuf.
    pub fn encode(batch: Vec<Self>, service: &str) -> Vec<u8> {
        let version = env!("CARGO_PKG_VERSION");
        let attributes = vec![
            text("service.name", service),
            text("service.version", version),
            text("host.name", &gethostname::gethostname().to_string_lossy()),
        ];
        let scope =
            InstrumentationScope { name: "selvedge".into(), version: version.into(), ..Default::default() };
        let spans = batch.into_iter().flat_map(|spans| spans.0).collect();
        let resource_spans = vec![ResourceSpans {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }],
            ..Default::default()
        }];
        ExportTraceServiceRequest { resource_spans }.encode_to_vec()
    }
}

/// Those that do not start with `selvedge` are named by OpenTelemetry's conventions for HTTP.
fn request_attributes(line: &LogLine<'_>) -> Vec<KeyValue> {
    let target = without_secrets(line.request.target());
    let (path, query) = target.split_once('?').map_or((&*target, None), |(path, query)| (path, Some(query)));
    let mut attributes = vec![
        text("http.request.method", line.request.method()),
        text("url.scheme", line.scheme()),
        text("url.path", path),
        text("server.address", &String::from_utf8_lossy(line.request.host())),
        text("client.address", &line.client.to_string()),
        status_attribute(line.status.as_u16()),
        attribute("http.response.body.size", Value::IntValue(line.bytes as i64)),
        text("selvedge.request_id", &line.id.to_string()),
        text("selvedge.cache", line.outcome.verdict.token()),
    ];
    attributes.extend(query.map(|query| text("url.query", query)));
    attributes.extend(line.site.map(|site| text("selvedge.site", site)));
    attributes.extend(line.outcome.reason.map(|reason| text("selvedge.reason", reason.token())));
    for (step, took) in line.timing.steps() {
        attributes.push(attribute(
            &format!("selvedge.{}_ms", step.token()),
            Value::DoubleValue(milliseconds(took)),
        ));
    }
    attributes
}

fn status_attribute(status: u16) -> KeyValue {
    attribute("http.response.status_code", Value::IntValue(status.into()))
}

fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(cut(value)))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].to_owned()
}

fn error_if(has_failed: bool) -> Option<Status> {
    has_failed.then(|| Status { code: StatusCode::Error.into(), ..Status::default() })
}
