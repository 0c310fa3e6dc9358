//! What scripts rely on in `milonga lock`.

use milonga_objects::Error;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use super::{World, in_a_world};
use crate::support::{Cli, Process, eventually, run};

in_a_world!(
    commands_exclude_each_other_and_pass_on_their_status,
    signals_reach_the_command_and_nothing_outlives_its_holder,
    a_command_dies_with_a_holder_that_has_only_just_started_it,
    a_kill_by_the_supervisor_is_a_lost_lock_even_if_the_lease_stands,
    a_supervisor_outlasts_a_stop_of_its_service_and_no_command_outlasts_its_supervisor,
    children_that_leave_the_group_end_before_the_lock_is_released,
    children_that_leave_the_group_end_whoever_is_killed,
    the_kernel_kills_the_group_if_nothing_else_is_left,
    a_table_that_is_deleted_in_use_gives_no_second_holder,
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
    run(&mut locked(cli, "a", "echo exit 5 >bare"), b"").await.ok();
    cli.run("lock run a -- ./bare").await.fails(126, "Permission denied");
    run(&mut locked(cli, "a", "chmod +x bare"), b"").await.ok();
    cli.run("lock run a -- ./bare").await.fails(5, "");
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
    assert!(listed.starts_with("a\theld\tshared\t"), "{listed}");
    assert_eq!(listed.split('\t').nth(4), Some(&*token.to_string()));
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

async fn a_kill_by_the_supervisor_is_a_lost_lock_even_if_the_lease_stands(
    world: &mut World,
) -> Result<(), Error> {
    // Another thread renews the lease, and the supervisor is told too late.
    let holder = held_up(&world.cli, "sendto", "1500ms", "a --ttl 1s", "sleep 600");
    assert_eq!(holder.wait().await.code(), Some(75));
    Ok(())
}

async fn a_supervisor_outlasts_a_stop_of_its_service_and_no_command_outlasts_its_supervisor(
    world: &mut World,
) -> Result<(), Error> {
    for (signal, status) in [("TERM", 7), ("KILL", 4)] {
        let script =
            format!("sleep 600 & kill -{signal} $PPID; [ {signal} = KILL ] && wait; exit 7");
        let script = format!("trap '{script}' USR1; echo started; sleep 600 & wait");
        let mut holder = Process::spawn(&mut locked(&world.cli, "a", &script));
        assert_eq!(holder.line().await.unwrap(), "started");
        holder.signal(Signal::SIGUSR1);
        assert_eq!(holder.line().await, None);
        assert_eq!(holder.wait().await.code(), Some(status));
    }
    Ok(())
}

/// Starts a child with a group of its own and a daemon, which both keep the output open, and adds
/// their pids to the file `strays`.
pub(super) const STRAYS: &str = "
    timeout 600 sleep 600 & echo $! >>strays
    setsid -f sh -c 'echo $$ >>strays; exec sleep 600'
    until [ $(($(wc -l <strays) % 2)) = 0 ]; do sleep 0.01; done";

/// Prints those of the strays that exist.
pub(super) const LEFT: &str = "for pid in $(cat strays); do [ ! -e /proc/$pid ] || echo $pid; done";

async fn children_that_leave_the_group_end_before_the_lock_is_released(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    // An orphan that ends first must not be taken for the command.
    let script = format!("{STRAYS}; setsid -f false; echo started; sleep 600");
    for (arguments, status) in [("a", 143), ("a --longest-hold 5s", 75)] {
        let mut first = Process::spawn(&mut locked(cli, arguments, &script));
        assert_eq!(first.line().await.unwrap(), "started");
        if status == 143 {
            first.signal(Signal::SIGTERM);
        }
        assert_eq!(run(&mut locked(cli, "a", LEFT), b"").await.ok(), "");
        assert_eq!(first.wait().await.code(), Some(status));
    }
    Ok(())
}

/// A holder whose command has begun with `script`, and the pids of it, its reaper and its supervisor.
async fn supervisors(cli: &Cli, lock: &str, script: &str) -> (Process, [Pid; 3]) {
    let script = format!("{script}; echo $PPID; sleep 600");
    let mut holder = Process::spawn(&mut locked(cli, lock, &script));
    let supervisor = holder.line().await.unwrap().parse().unwrap();
    let reaper = procfs::process::Process::new(supervisor).unwrap().stat().unwrap().ppid;
    let pids = [holder.pid().cast_signed(), reaper, supervisor].map(Pid::from_raw);
    (holder, pids)
}

/// None of them gets to see that another has died.
fn kill_at_once(pids: &[Pid]) {
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        pids.iter().rev().for_each(|pid| kill(*pid, signal).unwrap());
    }
}

async fn children_that_leave_the_group_end_whoever_is_killed(
    world: &mut World,
) -> Result<(), Error> {
    for (lock, victims) in [&[0][..], &[2], &[0, 1], &[0, 2]].into_iter().enumerate() {
        let (mut holder, pids) = supervisors(&world.cli, &lock.to_string(), STRAYS).await;
        kill_at_once(&Vec::from_iter(victims.iter().map(|nth| pids[*nth])));
        assert_eq!(holder.line().await, None, "with {victims:?} killed");
    }
    Ok(())
}

async fn the_kernel_kills_the_group_if_nothing_else_is_left(
    world: &mut World,
) -> Result<(), Error> {
    let (mut holder, pids) = supervisors(&world.cli, "a", "sleep 600 & true").await;
    kill_at_once(&pids);
    assert_eq!(holder.line().await, None);
    Ok(())
}

async fn a_table_that_is_deleted_in_use_gives_no_second_holder(
    world: &mut World,
) -> Result<(), Error> {
    let cli = &world.cli;
    let (paused, _) = supervisors(cli, "a --ttl 5s", STRAYS).await;
    paused.signal(Signal::SIGSTOP);
    cli.run("object delete locks").await.ok();
    assert_eq!(cli.run("object list").await.ok(), "");
    assert_eq!(run(&mut locked(cli, "a --no-wait", LEFT), b"").await.ok(), "");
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
