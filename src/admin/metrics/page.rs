//! Writes values that were counted elsewhere, through `prometheus-client`'s encoder.

use std::fmt;

use hdrhistogram::Histogram;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeLabelSet, MetricEncoder, NoLabelSet,
};
use prometheus_client::metrics::MetricType;

/// The upper bounds of every histogram's buckets.
const BOUNDS_SECONDS: [f64; 17] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0, 3600.0];

pub(super) struct Page<'a>(pub DescriptorEncoder<'a>);

/// The only series of a metric without labels.
pub(super) fn only<T>(value: T) -> [([(&'static str, u8); 0], T); 1] {
    [([], value)]
}

impl Page<'_> {
    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        self.metric(name, help, MetricType::Gauge, series, |encoder, value| encoder.encode_gauge(&value))
    }

    /// `_total` is appended to the name.
    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeCounterValue)>,
    ) -> fmt::Result {
        self.metric(name, help, MetricType::Counter, series, |encoder, value| {
            encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    /// Of times that were recorded in a unit of which a second has `per_second`.
    pub fn histogram<'h>(
        &mut self,
        name: &str,
        help: &str,
        per_second: f64,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, &'h Histogram<u64>)>,
    ) -> fmt::Result {
        self.metric(name, help, MetricType::Histogram, series, |encoder, times| {
            let (mut buckets, mut sum) = (BOUNDS_SECONDS.map(|bound| (bound, 0)), 0.0);
            for step in times.iter_recorded() {
                let seconds = times.median_equivalent(step.value_iterated_to()) as f64 / per_second;
                sum += seconds * step.count_at_value() as f64;
                if let Some((_, count)) = buckets.iter_mut().find(|(bound, _)| seconds <= *bound) {
                    *count += step.count_at_value();
                }
            }
            encoder.encode_histogram::<NoLabelSet>(sum, times.len(), &buckets, None)
        })
    }

    fn metric<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, T)>,
        write: impl Fn(&mut MetricEncoder<'_>, T) -> fmt::Result,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| write(&mut metric.encode_family(&labels)?, value))
    }
}
