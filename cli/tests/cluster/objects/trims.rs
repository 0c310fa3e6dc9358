//! `milonga log trim` on a log that has objects.

use milonga_objects::Error;

use super::{World, in_a_world, tail};
use crate::support::{connect, eventually, noise};

in_a_world!(
    a_trim_spares_objects_unless_it_is_forced,
    objects_start_on_a_trimmed_log,
    a_full_log_is_trimmed_up_to_its_first_object,
    a_lost_directory_is_an_error_until_the_log_starts_anew,
);

async fn a_trim_spares_objects_unless_it_is_forced(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.feed("log append --lines", "a\nb").await.ok();
    cli.run("map put kept k v").await.ok();
    cli.run("counter add lost 1").await.ok();
    let end = tail(cli).await;
    let trim = format!("log trim {end}");

    cli.run(&trim).await.fails(3, "live state of \"kept\", \"lost\"; 2 is safe");
    assert_eq!(cli.run("log read 0").await.ok(), "a");
    cli.run("log trim 2").await.ok();
    cli.run(&format!("{trim} --stream kept")).await.ok();
    cli.run("object checkpoint kept").await.ok();
    cli.run(&trim).await.fails(3, "live state of \"lost\"; 4 is safe");
    assert_eq!(cli.run("counter get lost").await.ok(), "1\n");

    cli.run(&format!("{trim} --force")).await.fails(0, "warning: a trim");
    assert_eq!(cli.run("map list kept").await.ok(), "k\tv\n");
    for command in ["counter get lost", "counter add lost 1"] {
        cli.run(command).await.fails(3, "has dropped the state of \"lost\"");
    }
    cli.run("object delete lost").await.ok();
    assert_eq!(cli.run("counter add lost 7").await.ok(), "7\n");
    cli.run(&trim).await.ok();
    Ok(())
}

async fn objects_start_on_a_trimmed_log(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.feed("log append --lines", "a\nb\nc").await.ok();
    cli.run("log trim 3").await.ok();
    assert_eq!(tail(cli).await, 3);
    for sum in ["1\n", "2\n"] {
        assert_eq!(cli.run("counter add c 1").await.ok(), sum);
    }

    // With its objects deleted, all of a log can go, and it can have new ones.
    cli.run("object delete c").await.ok();
    cli.run(&format!("log trim {}", tail(cli).await)).await.ok();
    assert_eq!(cli.run("counter add c 1").await.ok(), "1\n");
    Ok(())
}

async fn a_full_log_is_trimmed_up_to_its_first_object(world: &mut World) -> Result<(), Error> {
    let (cli, client) = (&world.cli, connect(&world.cluster.endpoint()).await);
    let entry = noise(0, 1 << 20);
    for _ in 0..20 {
        client.append(entry.clone()).await?;
    }
    cli.run("map put m k v").await.ok();
    while client.append(entry.clone()).await.is_ok() {}
    cli.run("map put m k w").await.fails(3, "the log is full");
    assert_eq!(cli.run("map get m k").await.ok(), "v\n");

    cli.run("log trim 30").await.fails(3, "\"the directory of objects\"; 20 is safe");
    cli.run("log trim 20").await.ok();
    eventually(async || client.append("room").await).await;
    cli.run("map move m n k").await.ok();
    Ok(())
}

async fn a_lost_directory_is_an_error_until_the_log_starts_anew(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    cli.run("counter add a 1").await.ok();
    cli.run("counter add b 1").await.ok();
    connect(&world.cluster.endpoint()).await.trim(milonga_objects::Offset(1)).await?;
    for command in ["counter get b", "counter add a 1", "object list", "log trim 2"] {
        cli.run(command).await.fails(3, "trim the log to its tail");
    }
    cli.run(&format!("log trim --force {}", tail(cli).await)).await.ok();
    assert_eq!(cli.run("counter add b 5").await.ok(), "5\n");
    Ok(())
}
