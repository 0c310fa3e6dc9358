//! The metrics of streams, objects and consumers, as the keeper last counted them.

use milonga_keeper::Census;
use milonga_server::metrics::MetricsPage;

use super::label::label;

pub(super) fn describe(census: &Census, page: &mut MetricsPage) {
    page.gauge("milonga_keeper_census_age_seconds", "The time since the keeper counted the log.")
        .real(&[], census.age.as_secs_f64());
    page.counter("milonga_keeper_failures_total", "How often the keeper's work has failed.")
        .set(census.failures);
    page.gauge("milonga_keeper_streams", "Streams with entries, a retention or a consumer.")
        .set(census.streams);
    page.gauge("milonga_keeper_objects", "Objects that users have made.").set(census.objects);
    for holder in &census.largest {
        let labels = &[("kind", holder.kind.name()), ("name", &label(&holder.name))];
        page.gauge("milonga_largest_bytes", "One copy of one of the largest streams and objects.")
            .labelled(labels, holder.bytes);
        page.gauge("milonga_largest_entries", "Its entries.").labelled(labels, holder.entries);
    }
    for consumer in &census.consumers {
        let labels = &[("stream", &*label(&consumer.stream)), ("consumer", &label(&consumer.name))];
        page.gauge("milonga_consumer_lag_entries", "What one of the slowest has yet to read.")
            .labelled(labels, consumer.lag);
    }
}
