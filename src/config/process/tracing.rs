//! `[tracing]`: where spans are sent, and how many.

use http::{HeaderName, HeaderValue};

use crate::config::OriginUrl;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values;

const TRACES_PATH: &str = "/v1/traces";
const GRPC_PORT: u16 = 4317;

#[derive(Clone)]
pub struct Tracing {
    pub collector: OriginUrl,
    pub target: String,
    /// They may hold the collector's key.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The share of requests that begin a sampled trace.
    pub sample: f64,
    pub service_name: String,
}

impl Tracing {
    pub fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let otlp = table.get("otlp", endpoint)?;
        let sample = table.get("sample", share)?.unwrap_or(0.01);
        let service_name = table.get("service_name", values::name)?.unwrap_or_else(|| "selvedge".into());
        let headers = table
            .pairs("headers", |name, value| Ok((values::header_name(name)?, values::header_value(value)?)))?;
        table.finish()?;
        if !table.is_present() {
            return Ok(None);
        }
        let (collector, target) = table.require("otlp", otlp, r#""http://127.0.0.1:4318""#)?;
        Ok(Some(Self { collector, target, headers, sample, service_name }))
    }
}

/// People are given both a collector's base URL and the one for traces, so either will do.
fn endpoint(text: &str) -> Parsed<(OriginUrl, String)> {
    let (collector, target) = OriginUrl::parse_with_target(text)?;
    if collector.port == GRPC_PORT {
        return Err(format!(
            "port {GRPC_PORT} is for OTLP over gRPC; the edge sends OTLP over HTTP, whose port is 4318"
        ));
    }
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let base = path.trim_end_matches('/').trim_end_matches(TRACES_PATH);
    Ok((collector, format!("{base}{TRACES_PATH}{query}")))
}

fn share(text: &str) -> Parsed<f64> {
    values::number_in(text, 0.0, 1.0)
        .map_err(|_| format!("{text:?} is not a share from 0 to 1; write 0.01 for one request in a hundred"))
}
