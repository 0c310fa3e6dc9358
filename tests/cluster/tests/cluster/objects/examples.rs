//! The examples of `milonga-objects`, which check their own results.

#![expect(clippy::duplicate_mod, reason = "each example is a crate, with its own `common`")]

use milonga_objects::Error;

use super::{World, in_a_world};

#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/calculator.rs"]
mod calculator;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/consistent_copy.rs"]
mod consistent_copy;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/custom_object.rs"]
mod custom_object;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/free_list.rs"]
mod free_list;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/name_servers.rs"]
mod name_servers;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/new_field.rs"]
mod new_field;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/same_timestamp.rs"]
mod same_timestamp;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../../objects/examples/shared_files.rs"]
mod shared_files;

in_a_world!(
    each_example_runs_twice_and_leaves_nothing,
    the_examples_of_failures_keep_their_promises
);

async fn each_example_runs_twice_and_leaves_nothing(world: &mut World) -> Result<(), Error> {
    let server = world.cluster.cluster_file().sequencers[0].address.as_str();
    for _ in 0..2 {
        custom_object::run(server).await?;
        free_list::run(server).await?;
        consistent_copy::run(server).await?;
        new_field::run(server).await?;
        same_timestamp::run(server).await.unwrap();
    }
    assert_eq!(world.runtime().await.list().await?, []);
    Ok(())
}

async fn the_examples_of_failures_keep_their_promises(world: &mut World) -> Result<(), Error> {
    let server = world.cluster.cluster_file().sequencers[0].address.as_str();
    let runs = (shared_files::run(server), calculator::run(server), name_servers::run(server));
    tokio::try_join!(runs.0, runs.1, runs.2).unwrap();
    assert_eq!(world.runtime().await.list().await?, []);
    Ok(())
}
