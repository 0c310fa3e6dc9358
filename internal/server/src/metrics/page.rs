//! The answer to one scrape.

use crate::shell::RequestLatencies;
use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

/// Metrics, in the order first named.
#[derive(Default)]
pub struct MetricsPage(Vec<MetricFamily>);

/// A metric, to which samples are added.
pub struct Family<'a>(&'a mut MetricFamily);

impl MetricsPage {
    /// A value that goes up and down.
    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::GAUGE)
    }

    /// A value that only rises.
    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::COUNTER)
    }

    pub(crate) fn histogram(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::HISTOGRAM)
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType) -> Family<'_> {
        let index = self.0.iter().position(|family| family.name() == name).unwrap_or_else(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            self.0.push(family);
            self.0.len() - 1
        });
        Family(&mut self.0[index])
    }

    pub(crate) fn text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.0)
    }
}

impl Family<'_> {
    /// Adds 1 or 0.
    pub fn flag(self, value: bool) {
        self.set(value.into());
    }

    /// Adds a sample with no labels.
    pub fn set(self, value: u64) {
        self.labelled(&[], value);
    }

    /// Adds a whole number.
    pub fn labelled(self, labels: &[(&str, &str)], value: u64) {
        self.real(labels, value as f64);
    }

    /// Adds any number.
    pub fn real(self, labels: &[(&str, &str)], value: f64) {
        // The encoder reads the one that the family's type names.
        let (mut gauge, mut counter, mut metric) =
            (Gauge::default(), Counter::default(), sample(labels));
        gauge.set_value(value);
        counter.set_value(value);
        metric.set_gauge(gauge);
        metric.set_counter(counter);
        self.0.mut_metric().push(metric);
    }

    pub(crate) fn latencies(self, latencies: &RequestLatencies) {
        let bucket = |(bound, count): &(std::time::Duration, u64)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound.as_secs_f64());
            bucket.set_cumulative_count(*count);
            bucket
        };
        let (mut histogram, mut metric) =
            (Histogram::default(), sample(&[("kind", latencies.kind)]));
        histogram.set_bucket(latencies.below.iter().map(bucket).collect());
        histogram.set_sample_count(latencies.count);
        histogram.set_sample_sum(latencies.total.as_secs_f64());
        metric.set_histogram(histogram);
        self.0.mut_metric().push(metric);
    }
}

fn sample(labels: &[(&str, &str)]) -> Metric {
    let pair = |(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value((*value).into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}
