//! Trims of a log that has objects, by the command and by the library.

use milonga_client::{Error as LogError, Offset, StreamId};
use milonga_objects::{Counter, Error, History};

use super::{World, assert_fails, in_a_world, tail};
use crate::support::{connect, eventually, noise};

in_a_world!(
    a_trim_spares_objects_unless_it_is_forced,
    the_library_destroys_objects_only_by_the_call_that_says_so,
    a_client_takes_the_offset_that_any_runtime_has_found_safe,
    trims_by_single_offsets_spare_the_checkpoint_of_the_directory,
    the_streams_of_objects_cannot_be_trimmed,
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
    cli.run(&trim).await.fails(3, "live state of \"lost\"; 5 is safe");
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

async fn the_library_destroys_objects_only_by_the_call_that_says_so(
    world: &mut World,
) -> Result<(), Error> {
    let (runtime, client) = (world.runtime().await, connect(&world.cluster.endpoint()).await);
    let raw = client.append("raw").await?;
    let kept: Counter = runtime.open("kept").await?;
    kept.add(1).await?;
    runtime.open::<Counter>("lost").await?.add(1).await?;
    let end = runtime.now().await?;

    let refusal = client.trim(end).await;
    assert!(matches!(refusal, Err(LogError::ObjectsInTheWay { safe, .. }) if safe == raw.next()));
    assert!(!world.is_trimmed(raw).await);
    client.trim(raw.next()).await?;
    assert!(world.is_trimmed(raw).await);

    assert_fails!(runtime.trim(end).await, Error::Endangered { .. }, "\"kept\", which needs");
    kept.handle().checkpoint().await?;
    let destroyed = runtime.trim_destroying_objects(end).await?;
    assert_eq!(Vec::from_iter(destroyed.iter().map(|object| &object.name)), ["lost"]);
    let other = world.runtime().await;
    assert_eq!(other.open::<Counter>("kept").await?.get().await?, 1);
    assert_fails!(other.open::<Counter>("lost").await, Error::Lost(_));
    Ok(())
}

async fn a_client_takes_the_offset_that_any_runtime_has_found_safe(
    world: &mut World,
) -> Result<(), Error> {
    let (runtime, client) = (world.runtime().await, connect(&world.cluster.endpoint()).await);
    let counter: Counter = runtime.open("c").await?;
    counter.handle().keep_history(History::All).await?;
    let first = counter.add_blind(1).await?;
    counter.handle().checkpoint().await?;

    let [endangered] = &runtime.prepare_trim(Offset::END).await?[..] else { panic!("not one") };
    assert!(!world.is_trimmed(first).await);
    assert_fails!(client.trim(endangered.needs.next()).await, LogError::ObjectsInTheWay { .. });
    client.trim(endangered.needs).await?;
    assert!(world.is_trimmed(first).await);
    assert_eq!(world.runtime().await.open::<Counter>("c").await?.get().await?, 1);

    // What was safe with no objects says nothing of one that is made later.
    runtime.delete("c").await?;
    assert_eq!(runtime.prepare_trim(Offset::END).await?, []);
    runtime.open::<Counter>("later").await?;
    assert_fails!(client.trim(runtime.now().await?).await, LogError::ObjectsInTheWay { .. });
    Ok(())
}

async fn trims_by_single_offsets_spare_the_checkpoint_of_the_directory(
    world: &mut World,
) -> Result<(), Error> {
    let runtime = world.runtime().await;
    runtime.open::<Counter>("c").await?;
    runtime.delete("c").await?;
    let start = runtime.now().await?.0;
    for below in start..start + 8 {
        runtime.trim(Offset(below)).await?;
        assert_eq!(world.runtime().await.list().await?, []);
    }
    Ok(())
}

async fn the_streams_of_objects_cannot_be_trimmed(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    runtime.open::<Counter>("c").await?.add(1).await?;
    for id in [b"milonga:objr\0\0\0\0", b"milonga:objr\0\0\0\x01", b"milonga:objs\0\0\0\0"] {
        let (stream, end) = (StreamId::from_bytes(*id), runtime.now().await?);
        assert_fails!(
            runtime.client().trim_stream(stream, end).await,
            LogError::StreamOfObjects(_)
        );
    }
    assert_eq!(world.runtime().await.open::<Counter>("c").await?.get().await?, 1);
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
    cli.feed("map put m k -", &entry).await.fails(3, "the log is full");
    assert_eq!(cli.run("map get m k").await.ok(), "v\n");

    cli.run("log trim 24").await.fails(3, "\"m\"; 20 is safe");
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
    connect(&world.cluster.endpoint()).await.trim_destroying_objects(Offset(1)).await?;
    for command in ["counter get b", "counter add a 1", "object list", "log trim 2"] {
        cli.run(command).await.fails(3, "trim the log to its tail");
    }
    cli.run(&format!("log trim --force {}", tail(cli).await)).await.ok();
    assert_eq!(cli.run("counter add b 5").await.ok(), "5\n");
    Ok(())
}
