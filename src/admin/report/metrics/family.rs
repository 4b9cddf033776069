//! Writing one metric, with all its values.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::observe::{Counters, LATENCY_BOUNDS, Latency};

pub type Labels = Vec<(&'static str, String)>;

pub fn family(
    out: &mut DescriptorEncoder<'_>,
    kind: MetricType,
    name: &str,
    help: &str,
    values: Vec<(Labels, u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    values.iter().try_for_each(|(labels, value)| {
        let write = |sample: &mut prometheus_client::encoding::MetricEncoder<'_>| match kind {
            MetricType::Counter => sample.encode_counter::<NoLabelSet, _, u64>(value, None),
            _ => sample.encode_gauge(value),
        };
        if labels.is_empty() { write(&mut family) } else { write(&mut family.encode_family(labels)?) }
    })
}

pub fn histograms<'a>(
    out: &mut DescriptorEncoder<'_>,
    (latency, name, help): (Latency, &str, &str),
    values: impl IntoIterator<Item = (Labels, &'a Counters)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
    values.into_iter().try_for_each(|(labels, counters)| {
        let (sum, counts) = counters.histogram(latency);
        let bounds = LATENCY_BOUNDS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(counts).collect();
        let write = |sample: &mut prometheus_client::encoding::MetricEncoder<'_>| {
            sample.encode_histogram::<NoLabelSet>(sum.as_secs_f64(), counts.iter().sum(), &buckets, None)
        };
        if labels.is_empty() { write(&mut family) } else { write(&mut family.encode_family(&labels)?) }
    })
}
