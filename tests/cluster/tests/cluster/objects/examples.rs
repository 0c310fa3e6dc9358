//! The examples of `milonga-objects`, which check their own results.

#![expect(clippy::duplicate_mod, reason = "each example is a crate, with its own `common`")]

use futures_util::future::join_all;
use milonga_objects::Error;
use tokio::process::Command;

use super::{World, in_a_world};
use crate::support::{Process, run};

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
    the_examples_of_failures_keep_their_promises,
    the_tutorial_sells_each_seat_once_and_survives_a_kill,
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

async fn the_tutorial_sells_each_seat_once_and_survives_a_kill(
    world: &mut World,
) -> Result<(), Error> {
    let box_office = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_box-office-under-test"));
        let server = world.cluster.cluster_file().sequencers[0].address.as_str();
        command.args(arguments.split(' ')).env("BOX_OFFICE_SERVERS", server);
        command
    };
    let ran = async |arguments: &str| run(&mut box_office(arguments), b"").await;
    ran("add tango 3").await.ok();
    ran("add tango 9").await.fails(1, "tango is on sale already");
    for _ in 0..2 {
        assert_eq!(ran("book ana tango").await.ok(), "ana has seat 3 at tango\n");
    }

    let racers = ["bea", "cruz", "dino", "eva"];
    let race = join_all(racers.map(async |order| ran(&format!("book {order} tango")).await)).await;
    let (won, lost): (Vec<_>, Vec<_>) = race.iter().partition(|booking| booking.succeeded());
    let seated = |seat| {
        let ending = format!(" has seat {seat} at tango\n");
        won.iter().find_map(|booking| Some(booking.ok().strip_suffix(&ending)?.to_owned())).unwrap()
    };
    let (second, third) = (seated(2), seated(1));
    assert_eq!(lost.len(), 2);
    for booking in lost {
        booking.fails(1, "tango has no seats");
    }

    let mut active = Process::spawn(&mut box_office("print"));
    for line in ["waiting for the printer", "got the printer", "printing ana, attempt 1"] {
        assert_eq!(active.line().await.unwrap(), line);
    }
    let mut standby = Process::spawn(&mut box_office("print"));
    drop(active);

    let mut printed = Vec::new();
    while printed.last() != Some(&third) {
        let line = standby.line().await.expect("the standby goes on");
        printed.extend(line.strip_prefix("printed ").map(str::to_owned));
    }
    // On a machine that stalls, the kill can come after the first ticket is done.
    assert!(["ana".into(), second, third].ends_with(&printed), "{printed:?}");
    assert_eq!(world.cli.run("counter get printed").await.ok(), "3\n");
    assert_eq!(world.cli.run("queue status tickets --json").await.json()["depth"], 0);
    Ok(())
}
