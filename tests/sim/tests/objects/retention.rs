//! Retention by age, on the keepers' own clocks.

use std::time::Duration;

use milonga_objects::{Retention, Streams};
use milonga_runtime::client::StreamId;
use milonga_sim::cluster::{Machine, Shape, WrongClock};
use tokio::time::{Instant, sleep};

use crate::support::*;

const AGE: Duration = Duration::from_secs(3);

#[test]
fn a_wall_clock_that_is_a_year_out_and_a_failover_make_it_neither_early_nor_much_later() {
    let clocks = [WrongClock::Ahead(Machine::Node(0)), WrongClock::Behind(Machine::Sequencer(1))];
    for (seed, clock) in (0..).zip(clocks) {
        run_on(seed, Shape { has_keepers: true, ..Shape::mirrored(1) }, async move |cluster| {
            cluster.set_wrong_clock(clock);
            let (process, id) = (start(cluster).await, StreamId::named("events"));
            Streams::new(&process).retain(id, Retention::FOREVER.with_age(AGE)).await.unwrap();
            let (client, began) = (process.client(), Instant::now());
            client.multiappend(&[id], "old").await.unwrap();
            sleep(AGE * 2 / 3).await;
            fail_over(cluster).await;
            let young = client.multiappend(&[id], "young").await.unwrap();

            while client.streams(id..=id).await.unwrap()[0].first < young {
                assert!(began.elapsed() < 2 * AGE, "it is kept too long");
                sleep(MOMENT).await;
            }
            assert!(began.elapsed() >= AGE, "it went after {:?}", began.elapsed());
        });
    }
}
