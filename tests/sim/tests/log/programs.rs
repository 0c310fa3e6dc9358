//! Code of any kind, with the real client, on a machine that fails.

use milonga_client::{Client, Config, Slot};
use milonga_protocol::wire::Offset;
use milonga_sim::cluster::{Program, SUSPICION, Shape};
use tokio::time::sleep;

use crate::support::*;

/// Appends for ever, from a task that outlives it.
async fn append_in_the_background(config: Config) {
    let client = Client::connect_with(config).await.unwrap();
    tokio::spawn(async move { while client.append("entry").await.is_ok() {} });
    std::future::pending().await
}

#[test]
fn a_program_that_is_killed_or_loses_power_sends_nothing_more() {
    for stop in [Program::kill, Program::power_cut] {
        run_unaudited(Shape::mirrored(1), async move |cluster| {
            let program = cluster.launch(append_in_the_background);
            sleep(SUSPICION).await;
            stop(program);
            sleep(MOMENT).await;

            let client = cluster.launch(Client::connect_with).join().await.unwrap();
            assert_eq!(client.read(Offset(0)).await, Ok(Slot::Data("entry".into())));
            let tail = client.check().await.unwrap();
            sleep(SUSPICION).await;
            assert_eq!(client.check().await, Ok(tail));
        });
    }
}
