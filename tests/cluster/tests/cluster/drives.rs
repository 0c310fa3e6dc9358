//! What `format` and a node ask of the kernel, and what they make of its answers.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use milonga_protocol::wire::Address;
use nix::unistd::geteuid;
use tempfile::TempDir;
use tokio::process::Command;

use crate::dev::free_port;
use crate::support::{Cli, LoopDevice, Process, Site, milonga, run};

/// A cluster that keeps its only copy on `drive`. Nothing of it runs yet.
fn one_node(site: &mut Site, drive: &str) -> Address {
    (site.file.copies, site.file.min_copies) = (1, 1);
    site.list_sequencer();
    site.list_node(&[drive])
}

/// The flushes that the kernel has sent to a device. A loop device has a volatile cache and takes
/// no forced writes, so every durable write ends with one, and a plain write never does.
fn flushes(device: &LoopDevice) -> u64 {
    let folder = Path::new("/sys/block").join(device.0.trim_start_matches("/dev/"));
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    assert_eq!([read("queue/write_cache").trim(), read("queue/fua").trim()], ["write back", "0"]);
    read("stat").split_whitespace().nth(15).unwrap().parse().unwrap()
}

#[tokio::test]
async fn format_recovery_and_every_append_flush_the_drive() {
    let mut site = Site::empty();
    let device = LoopDevice::attach(&site.path("image"), geteuid().as_raw());
    let node = one_node(&mut site, &device.0);
    let mut before = flushes(&device);
    let mut assert_flushed = |what, least| {
        let count = flushes(&device) - std::mem::replace(&mut before, flushes(&device));
        assert!(count >= least, "{what} made {count} flushes, and needs {least}");
    };

    site.cli.run(&format!("format {}", device.0)).await.ok();
    // The old superblocks and the signatures go; then the blanks, the journal and the superblocks.
    assert_flushed("format", 5);
    site.start(&node).await;
    // What an earlier process left, and the journal.
    assert_flushed("recovery", 2);
    site.initialise().await;

    let ledger = site.ledger().await;
    assert_flushed("the first epoch", 1);
    for _ in 0..20 {
        ledger.append(1).await;
        assert_flushed("an append", 1);
    }
}

#[tokio::test]
async fn a_node_outlasts_calls_that_the_kernel_puts_off() {
    let mut site = Site::empty();
    let node = one_node(&mut site, "drive");
    site.bring_up().await;
    let ledger = site.ledger().await;
    ledger.append(100).await;

    // With a result of 0, the kernel has taken none of the entries that it was offered.
    for (ring, blocking) in [("error=EAGAIN", "ENOMEM"), ("retval=0", "EAGAIN")] {
        site.kill(&node);
        let (mut strace, serve) = (Command::new("strace"), site.cli.command("node --threads 1"));
        // Detached, it leaves the node as the child that the site ends.
        strace.args(["--daemonize", "--follow-forks", "--output"]).arg(site.path("trace"));
        strace.arg("--trace=io_uring_enter,pread64,pwrite64");
        strace.arg(format!("--inject=io_uring_enter:{ring}:when=1+3"));
        // The loader's own reads come first.
        strace.arg(format!("--inject=pread64:error={blocking}:when=5+2"));
        strace.arg(format!("--inject=pwrite64:error={blocking}:when=1+2"));
        strace.arg(serve.as_std().get_program()).args(serve.as_std().get_args());
        site.start_as(&node, strace.env("MILONGA_CLUSTER", &site.cli.0)).await;
        ledger.append(100).await;
        ledger.verify().await;

        let trace = fs::read_to_string(site.path("trace")).unwrap();
        for call in ["io_uring_enter", "pread64", "pwrite64"] {
            assert!(trace.lines().any(|it| it.contains(call) && it.contains("INJECTED")), "{call}");
        }
    }
    let log = fs::read_to_string(site.path(format!("{node}.log"))).unwrap();
    assert!(!log.contains("cannot read") && !log.contains("ERROR"), "{log}");
}

#[tokio::test]
async fn no_array_can_claim_a_device_that_was_formatted_in_part() {
    // It is whole sectors, and not whole blocks.
    const SIZE: u64 = (100 << 20) + 3 * 512;
    let mut site = Site::empty();
    let device = LoopDevice::with_size(&site.path("image"), SIZE, geteuid().as_raw());
    one_node(&mut site, &device.0);
    let md_0_90 = [0xa92b_4efc_u32, 0, 90].map(u32::to_ne_bytes).concat();
    let file = File::options().write(true).open(&device.0).unwrap();
    file.write_all_at(&md_0_90, (100 << 20) - (64 << 10)).unwrap();
    file.write_all_at(b"Intel Raid ISM Cfg Sig. 1.0.00", SIZE - 1024).unwrap();
    file.sync_all().unwrap();
    let signatures = async || run(Command::new("wipefs").arg(&device.0), b"").await.ok();

    let format = format!("format {} --size 48MiB", device.0);
    site.cli.run(&format).await.fails(3, "holds data");
    let found = signatures().await;
    assert!(found.contains("linux_raid_member") && found.contains("isw_raid_member"), "{found}");
    site.cli.run(&format!("{format} --force")).await.ok();
    assert_eq!(signatures().await, "");
}

#[tokio::test]
async fn format_and_node_refuse_a_drive_in_memory() {
    let (mut site, memory) = (Site::empty(), TempDir::new_in("/dev/shm").unwrap());
    let file = memory.path().join("drive").display().to_string();
    one_node(&mut site, &file);
    site.cli.run(&format!("format {file} --size 64MiB")).await.fails(3, "it is on tmpfs");
    assert!(!Path::new(&file).exists());

    let device = LoopDevice::attach(file.as_ref(), geteuid().as_raw());
    for command in
        ["node".into(), format!("node --drive {}", device.0), format!("format {}", device.0)]
    {
        site.cli.run(&command).await.fails(3, "on tmpfs, where nothing is durable");
    }
}

#[tokio::test]
async fn dev_and_bench_work_in_memory_and_say_so() {
    let (site, memory) = (Site::empty(), TempDir::new_in("/dev/shm").unwrap());
    let (shape, dir) = ("--copies 1 --drive-size 48MiB", memory.path().display());
    let mut command =
        milonga(&format!("dev {shape} --spares 0 --port {} --dir {dir}/dev", free_port()));
    let mut dev = Process::spawn(command.stderr(File::create(site.path("notes")).unwrap()));
    let (ready, notes) = (dev.line().await, fs::read_to_string(site.path("notes")).unwrap());
    assert!(ready.is_some() && notes.contains("is on tmpfs, so nothing is durable"), "{notes}");
    Cli(memory.path().join("dev/cluster.toml")).feed("log append", "brief").await.ok();
    assert!(dev.stop().await.success());

    let load = "--rate 100 --warmup 0s --duration 100ms --json";
    let report = run(&mut milonga(&format!("bench append {shape} {load} --dir {dir}")), b"").await;
    let cluster = &report.json()["setup"]["temporary"];
    assert!(cluster["backing"] == "tmpfs" && cluster["in_memory"] == true, "{cluster}");
}
