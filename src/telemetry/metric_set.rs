//! The values of some metrics, and their encoding for Prometheus.
//!
//! Only the encoder of the `prometheus` crate is used. Its histograms cannot take in counts that
//! were kept elsewhere, and its labelled counters confuse the labels `a`, `bc` with `ab`, `c`.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, MetricFamily, MetricType};

use super::latency::Latency;

#[derive(Clone, Copy)]
pub struct Metric<'a> {
    pub name: &'a str,
    pub help: &'static str,
}

type Labels = Vec<(String, String)>;

#[derive(Clone, Default)]
pub struct MetricSet {
    counters: Families<u64>,
    gauges: Families<f64>,
    histograms: Families<Latency>,
}

impl MetricSet {
    pub fn add(&mut self, counter: Metric, labels: &[(&str, &str)], amount: u64) {
        let total = self.counters.series(counter, labels);
        *total = total.saturating_add(amount);
    }

    pub fn set(&mut self, gauge: Metric, labels: &[(&str, &str)], value: f64) {
        *self.gauges.series(gauge, labels) = value;
    }

    pub fn add_times(&mut self, histogram: Metric, labels: &[(&str, &str)], times: &Latency) {
        self.histograms.series(histogram, labels).add(times);
    }

    /// Encodes every metric in Prometheus's text format.
    pub fn into_text(self) -> prometheus::Result<String> {
        let mut families = self.counters.into_proto(MetricType::COUNTER, write_counter);
        families.extend(self.gauges.into_proto(MetricType::GAUGE, write_gauge));
        families.extend(
            self.histograms
                .into_proto(MetricType::HISTOGRAM, write_histogram),
        );
        TextEncoder.encode_to_string(&families)
    }
}

/// The metrics of one type, by name.
#[derive(Clone, Default)]
struct Families<V>(BTreeMap<String, Family<V>>);

#[derive(Clone, Default)]
struct Family<V> {
    help: &'static str,
    series: BTreeMap<Labels, V>,
}

impl<V: Default> Families<V> {
    fn series(&mut self, metric: Metric, labels: &[(&str, &str)]) -> &mut V {
        let family = self.0.entry(valid_name(metric.name)).or_default();
        family.help = metric.help;
        // A colon is allowed in a metric's name, but not in a label's.
        let labels = labels
            .iter()
            .map(|&(name, value)| (valid_name(name).replace(':', "_"), value.to_owned()));
        family.series.entry(labels.collect()).or_default()
    }

    fn into_proto(self, kind: MetricType, write: fn(&mut proto::Metric, V)) -> Vec<MetricFamily> {
        let mut encoded_families = Vec::new();
        for (name, family) in self.0 {
            let mut encoded = MetricFamily::default();
            encoded.set_name(name);
            encoded.set_help(family.help.into());
            encoded.set_field_type(kind);
            for (labels, value) in family.series {
                let labels = labels.into_iter().map(label_pair).collect();
                let mut series = proto::Metric::from_label(labels);
                write(&mut series, value);
                encoded.mut_metric().push(series);
            }
            encoded_families.push(encoded);
        }
        encoded_families
    }
}

/// Replaces each character that Prometheus does not allow in a name. An operator's mapping of
/// StatsD names can bring any, and one bad name would make the whole scrape fail.
fn valid_name(name: &str) -> String {
    let is_invalid = |character: char| !character.is_ascii_alphanumeric() && character != ':';
    let mut name = name.replace(is_invalid, "_");
    match name.bytes().next() {
        None => name.push('_'),
        Some(b'0'..=b'9') => name.replace_range(..1, "_"),
        Some(_) => {}
    }
    name
}

fn label_pair((name, value): (String, String)) -> proto::LabelPair {
    let mut pair = proto::LabelPair::default();
    pair.set_name(name);
    pair.set_value(value);
    pair
}

fn write_counter(series: &mut proto::Metric, total: u64) {
    let mut counter = proto::Counter::default();
    counter.set_value(total as f64);
    series.set_counter(counter);
}

fn write_gauge(series: &mut proto::Metric, value: f64) {
    let mut gauge = proto::Gauge::default();
    gauge.set_value(value);
    series.set_gauge(gauge);
}

fn write_histogram(series: &mut proto::Metric, times: Latency) {
    let mut buckets = Vec::new();
    for (bound, count) in times.cumulative_buckets() {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound.as_secs_f64());
        bucket.set_cumulative_count(count);
        buckets.push(bucket);
    }
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(times.count());
    histogram.set_sample_sum(times.sum().as_secs_f64());
    series.set_histogram(histogram);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn metric(name: &str) -> Metric<'_> {
        Metric { name, help: "" }
    }

    fn samples(set: MetricSet) -> Vec<String> {
        let text = set.into_text().unwrap();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.map(String::from).collect()
    }

    #[test]
    fn a_counter_adds_up_by_its_labels_and_a_gauge_is_replaced() {
        let mut set = MetricSet::default();
        set.add(metric("c"), &[("x", "a"), ("y", "bc")], 1);
        set.add(metric("c"), &[("x", "ab"), ("y", "c")], 5);
        set.add(metric("c"), &[("x", "a"), ("y", "bc")], 1);
        set.set(metric("g"), &[], 3.0);
        set.set(metric("g"), &[], 0.25);
        let expected = [r#"c{x="a",y="bc"} 2"#, r#"c{x="ab",y="c"} 5"#, "g 0.25"];
        assert_eq!(samples(set), expected);
    }

    #[test]
    fn no_name_or_label_can_break_the_format() {
        let mut set = MetricSet::default();
        set.add(metric("1a.b:c"), &[("d:e-f", "\"}\\\n")], 1);
        set.add(metric(""), &[], 1);
        assert_eq!(samples(set), ["_ 1", r#"_a_b:c{d_e_f="\"}\\\n"} 1"#]);
    }

    #[test]
    fn a_histogram_has_cumulative_buckets_in_seconds() {
        let mut times = Latency::default();
        for micros in [50, 51, 2_000_000] {
            times.record(Duration::from_micros(micros));
        }
        let mut set = MetricSet::default();
        set.add_times(metric("h"), &[], &times);
        let samples = samples(set);
        let bounds: Vec<_> = samples
            .iter()
            .filter_map(|sample| sample.split('"').nth(1))
            .collect();
        assert_eq!(
            bounds.join(" "),
            "0.00005 0.0001 0.00025 0.0005 0.001 0.0025 0.005 0.01 0.02 0.05 0.1 0.25 1 +Inf"
        );
        assert_eq!(samples[0], r#"h_bucket{le="0.00005"} 1"#);
        assert_eq!(samples[12], r#"h_bucket{le="1"} 2"#);
        assert_eq!(
            samples[13..],
            [r#"h_bucket{le="+Inf"} 3"#, "h_sum 2.000101", "h_count 3"]
        );
    }
}
