//! What scripts rely on in `milonga queue`.

use milonga_objects::Error;
use nix::sys::signal::Signal;
use tokio::process::Command;

use super::locks::{LEFT, STRAYS};
use super::{World, in_a_world};
use crate::support::{Cli, Process, run};

in_a_world!(
    groups_keep_their_order_across_processes,
    a_dead_letter_holds_its_group_until_it_is_requeued,
    a_paused_workers_message_goes_to_another,
    an_attempt_whose_supervisor_is_killed_counts,
    nothing_of_one_message_is_left_when_the_next_of_its_group_runs,
);

/// `queue work` with a shell script.
fn work(cli: &Cli, arguments: &str, script: &str) -> Command {
    let mut command = cli.command(&format!("queue work jobs {arguments} -- sh -c"));
    command.arg(script);
    command
}

async fn groups_keep_their_order_across_processes(world: &mut World) -> Result<(), Error> {
    let (cli, lines) = (&world.cli, "1\n2\n3\n4\n5\n6\n");
    assert_eq!(cli.feed("queue push jobs --group a --lines", lines).await.ok(), lines);
    for _ in 0..2 {
        let ids = cli.feed("queue push jobs --group 組 --key k --lines", lines).await.ok();
        assert_eq!(ids, "7\n8\n9\n10\n11\n12\n");
    }
    let status = cli.run("queue status jobs --json").await.json();
    assert_eq!([&status["depth"], &status["ready"], &status["oldest"]["id"]], [12, 2, 1]);

    let script = r#"mkdir "in-$MILONGA_GROUP" && { cat; echo; } >>"$MILONGA_GROUP" && rmdir "in-$MILONGA_GROUP""#;
    let worker = async || run(&mut work(cli, "--workers 3 --until-empty", script), b"").await;
    for ran in <[_; 2]>::from(tokio::join!(worker(), worker())) {
        assert_eq!((ran.ok(), ran.stderr), (String::new(), String::new()));
    }
    for group in ["a", "組"] {
        assert_eq!(std::fs::read_to_string(cli.0.with_file_name(group)).unwrap(), lines);
    }
    cli.run("queue push jobs --group= x").await.fails(2, "1 to 1024 bytes");
    cli.run("queue work jobs --ttl 0s -- true").await.fails(2, "from 10 ms to a day");
    cli.run("queue status absent").await.fails(1, "no object named");
    Ok(())
}

async fn a_dead_letter_holds_its_group_until_it_is_requeued(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    cli.run("queue set jobs --attempts 2 --backoff 10ms").await.ok();
    cli.feed("queue push jobs --group g --lines", "bad\tone\ngood\n").await.ok();
    cli.run("queue work jobs --workers 2 -- ./absent").await.fails(127, "cannot run");
    let failing = run(&mut work(cli, "--until-empty", "echo $MILONGA_ATTEMPT; exit 5"), b"").await;
    assert_eq!(failing.fails(0, "attempt 2 at message 1 failed"), "1\n2\n");
    assert_eq!(cli.run("queue dead jobs").await.ok(), "1\tg\texit status: 5\t\"bad\\tone\"\n");

    cli.run("queue requeue jobs 2").await.fails(1, "not a dead letter");
    assert_eq!(cli.run("queue requeue jobs 1").await.ok(), "1\n");
    assert_eq!(cli.run("queue work jobs --until-empty -- cat").await.ok(), "bad\tonegood");
    Ok(())
}

async fn a_paused_workers_message_goes_to_another(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.feed("queue push jobs --group g --lines", "a\nb\n").await.ok();
    let mut paused = Process::spawn(&mut work(cli, "--until-empty --ttl 5s", "echo; sleep 600"));
    paused.line().await.unwrap();
    paused.signal(Signal::SIGSTOP);
    assert_eq!(cli.run("queue work jobs --until-empty -- cat").await.ok(), "ab");
    paused.signal(Signal::SIGCONT);
    assert_eq!(paused.line().await, None);
    assert!(paused.wait().await.success());
    Ok(())
}

async fn an_attempt_whose_supervisor_is_killed_counts(world: &mut World) -> Result<(), Error> {
    world.cli.run("queue push jobs a").await.ok();
    let script = "echo $MILONGA_ATTEMPT; [ $MILONGA_ATTEMPT = 2 ] || kill -9 $PPID";
    let ran = run(&mut work(&world.cli, "--until-empty", script), b"").await;
    assert_eq!(ran.fails(0, "supervisor"), "1\n2\n");
    Ok(())
}

async fn nothing_of_one_message_is_left_when_the_next_of_its_group_runs(
    world: &mut World,
) -> Result<(), Error> {
    world.cli.feed("queue push jobs --group g --lines", "a\nb\nc\n").await.ok();
    let script = format!("touch strays; {LEFT}; cat; {STRAYS}");
    let ran = run(&mut work(&world.cli, "--workers 2 --until-empty", &script), b"").await;
    assert_eq!(ran.ok(), "abc");
    Ok(())
}
