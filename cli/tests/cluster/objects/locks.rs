//! What scripts rely on in `milonga lock`.

use milonga_objects::Error;
use nix::sys::signal::Signal;
use tokio::process::Command;

use super::{World, in_a_world};
use crate::support::{Cli, Process, eventually, run};

in_a_world!(
    commands_exclude_each_other_and_pass_on_their_status,
    signals_reach_the_command_and_nothing_outlives_its_holder,
    a_command_dies_with_a_holder_that_has_only_just_started_it,
    a_kill_by_the_warden_is_a_lost_lock_even_if_the_lease_stands,
    a_warden_outlasts_a_stop_of_its_service_and_no_command_outlasts_its_warden,
    a_paused_holder_is_replaced_and_its_command_killed,
    a_command_is_killed_when_the_cluster_stops_answering,
);

/// `lock run` of a shell script.
fn locked(cli: &Cli, arguments: &str, script: &str) -> Command {
    let mut command = cli.command(&format!("lock run {arguments} -- sh -c"));
    command.arg(script);
    command
}

/// A holder whose command has a child. Each process of the group keeps the output open.
async fn holder(cli: &Cli, arguments: &str) -> (Process, u64) {
    let script = "trap 'exit 7' TERM; sleep 600 & echo $MILONGA_FENCE; echo $!; wait";
    let mut holder = Process::spawn(&mut locked(cli, arguments, script));
    let token = holder.line().await.unwrap().parse().unwrap();
    (holder, token)
}

async fn commands_exclude_each_other_and_pass_on_their_status(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    assert_eq!(cli.run("lock list").await.ok(), "");
    let script = "mkdir inside && echo $MILONGA_FENCE >>fences && sleep 0.05 && rmdir inside";
    let racers = (0..4).map(async |_| run(&mut locked(cli, "замок", script), b"").await.ok());
    futures_util::future::join_all(racers).await;
    let fences = std::fs::read_to_string(cli.0.with_file_name("fences")).unwrap();
    let fences = Vec::from_iter(fences.lines().map(|line| line.parse::<u64>().unwrap()));
    assert!(fences.len() == 4 && fences.is_sorted_by(|one, next| one < next), "{fences:?}");

    assert_eq!(run(&mut locked(cli, "a b", "cat; exit 9"), b"in").await.fails(9, ""), "in");
    run(&mut locked(cli, "a", "kill -9 $$"), b"").await.fails(137, "");
    cli.run("lock run a -- ./absent").await.fails(127, "cannot run ./absent");
    let garbled = "echo exit >garbled && chmod +x garbled";
    run(&mut locked(cli, "a", garbled), b"").await.ok();
    cli.run("lock run a -- ./garbled").await.fails(126, "Exec format error");
    cli.run("lock run a --ttl 0s -- true").await.fails(2, "from 10 ms to a day");
    cli.run("lock run a --ttl soon -- true").await.fails(2, "a number and a unit");
    cli.run("lock run a --longest-hold 50ms -- timeout 600 sleep 600")
        .await
        .fails(75, "longest hold");
    assert_eq!(cli.run("lock list").await.ok(), "");
    Ok(())
}

async fn signals_reach_the_command_and_nothing_outlives_its_holder(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    let (first, token) = holder(cli, "a --shared --ttl 6s").await;
    cli.run("lock run a --shared --no-wait -- true").await.ok();
    cli.run("lock run b a --no-wait -- true").await.fails(75, "busy");

    let mut waiter = Process::spawn(&mut locked(cli, "a", "sleep 600 & echo granted; wait"));
    let listed = eventually(async || {
        let listed = cli.run("lock list").await.ok();
        if listed.lines().count() == 2 { Ok(listed) } else { Err(listed) }
    });
    let listed = listed.await;
    assert!(listed.starts_with(&format!("a\theld\tshared\t1\t{token}\t")), "{listed}");
    assert!(listed.contains("\na\twaiting\texclusive\t"), "{listed}");

    assert_eq!(first.stop().await.code(), Some(7));
    assert_eq!(waiter.line().await.unwrap(), "granted");
    waiter.signal(Signal::SIGKILL);
    assert_eq!(waiter.line().await, None);
    Ok(())
}

/// `lock run` of a shell script, whose main thread is held up after each of these system calls, as
/// it may be on a busy machine.
fn held_up(cli: &Cli, calls: &str, delay: &str, arguments: &str, script: &str) -> Process {
    let (holder, mut strace) = (locked(cli, arguments, script), Command::new("strace"));
    strace.args([
        "--daemonize",
        "--output=/dev/null",
        &format!("--inject={calls}:delay_exit={delay}"),
    ]);
    strace.arg(holder.as_std().get_program()).args(holder.as_std().get_args());
    Process::spawn(strace.env("MILONGA_CLUSTER", &cli.0))
}

async fn a_command_dies_with_a_holder_that_has_only_just_started_it(
    world: &mut World,
) -> Result<(), Error> {
    let mut holder =
        held_up(&world.cli, "/^(clone3?|v?fork)$", "500ms", "a", "echo started; sleep 600");
    assert_eq!(holder.line().await.unwrap(), "started");
    holder.signal(Signal::SIGKILL);
    assert_eq!(holder.line().await, None);
    Ok(())
}

async fn a_kill_by_the_warden_is_a_lost_lock_even_if_the_lease_stands(
    world: &mut World,
) -> Result<(), Error> {
    // Another thread renews the lease, and the warden is told too late.
    let holder = held_up(&world.cli, "sendto", "1500ms", "a --ttl 1s", "sleep 600");
    assert_eq!(holder.wait().await.code(), Some(75));
    Ok(())
}

async fn a_warden_outlasts_a_stop_of_its_service_and_no_command_outlasts_its_warden(
    world: &mut World,
) -> Result<(), Error> {
    for (signal, status) in [("TERM", 7), ("KILL", 4)] {
        let script =
            format!("sleep 600 & kill -{signal} $PPID; [ {signal} = KILL ] && wait; exit 7");
        // The warden has told the holder of the group by the time that a signal is passed on.
        let script = format!("trap '{script}' USR1; echo started; sleep 600 & wait");
        let mut holder = Process::spawn(&mut locked(&world.cli, "a", &script));
        assert_eq!(holder.line().await.unwrap(), "started");
        holder.signal(Signal::SIGUSR1);
        assert_eq!(holder.line().await, None);
        assert_eq!(holder.wait().await.code(), Some(status));
    }
    Ok(())
}

async fn a_paused_holder_is_replaced_and_its_command_killed(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    let (mut paused, token) = holder(cli, "a --ttl 5s").await;
    let child = paused.line().await.unwrap();
    paused.signal(Signal::SIGSTOP);
    let successor = run(&mut locked(cli, "a --wait 10ms", "echo $MILONGA_FENCE"), b"").await;
    assert!(successor.ok().trim().parse::<u64>().unwrap() > token);
    let is_running =
        || std::fs::read(format!("/proc/{child}/cmdline")).is_ok_and(|it| !it.is_empty());
    eventually(async || if is_running() { Err("its command goes on") } else { Ok(()) }).await;
    paused.signal(Signal::SIGCONT);
    assert_eq!(paused.wait().await.code(), Some(75));
    Ok(())
}

async fn a_command_is_killed_when_the_cluster_stops_answering(
    world: &mut World,
) -> Result<(), Error> {
    let (mut holder, _) = holder(&world.cli, "a --ttl 5s --timeout 4s").await;
    holder.line().await.unwrap();
    world.cluster.kill_all();
    assert_eq!(holder.line().await, None);
    assert_eq!(holder.wait().await.code(), Some(75));
    Ok(())
}
