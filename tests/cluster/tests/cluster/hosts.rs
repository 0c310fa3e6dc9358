//! What a real host gives a node: a block device, or a user with no privileges.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use nix::unistd::geteuid;

use crate::support::{LoopDevice, Site, copy_program, run};

const NOBODY: u32 = 65_534;

#[tokio::test]
async fn a_node_keeps_entries_on_a_block_device() {
    let mut site = Site::empty();
    let device = LoopDevice::attach(&site.path("image"), geteuid().as_raw());
    (site.file.copies, site.file.min_copies) = (1, 1);
    site.list_sequencer();
    let node = site.list_node(&[&device.0]);
    site.cli.run(&format!("format {}", device.0)).await.ok();
    site.start(&node).await;
    site.initialise().await;
    site.cli.run(&format!("format --force {}", device.0)).await.fails(3, "in use");

    let ledger = site.ledger().await;
    let crash = async {
        site.kill(&node);
        site.start(&node).await;
    };
    ledger.during(crash).await;
    ledger.verify().await;
}

#[tokio::test]
async fn a_node_needs_no_privileges_and_little_locked_memory() {
    // The build's folder may be closed to other users.
    let mut site = Site::empty_in(Path::new("/var/tmp"));
    (site.file.copies, site.file.min_copies) = (1, 1);
    site.list_sequencer();
    let node = site.list_node(&["drive"]);
    site.format("drive").await;
    copy_program(env!("CARGO_BIN_EXE_milonga-under-test"), &site.path("milonga")).await;

    let mut command = tokio::process::Command::new("prlimit");
    command.args([
        "--memlock=8388608",
        "./milonga",
        "node",
        "--threads=8",
        "--cluster=cluster.toml",
    ]);
    command.current_dir(site.path(""));
    if geteuid().is_root() {
        for name in ["", "drive", "milonga", "cluster.toml"] {
            chown(site.path(name), Some(NOBODY), None).unwrap();
            fs::set_permissions(site.path(name), Permissions::from_mode(0o700)).unwrap();
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    let pid = site.start_as(&node, &mut command).await;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains("CapEff:\t0000000000000000"), "{status}");
    site.initialise().await;

    let ledger = site.ledger().await;
    ledger.append(1000).await;
    ledger.verify().await;
}

#[tokio::test]
async fn the_manual_brings_up_a_secured_and_watched_cluster_on_three_machines() {
    let (folder, source) =
        (tempfile::tempdir_in("/var/tmp").unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let mut build = tokio::process::Command::new(source.join("../../scripts/build-deb"));
    let package =
        run(build.arg(env!("CARGO_BIN_EXE_milonga-under-test")).arg(folder.path()), b"").await.ok();
    fs::rename(package.trim(), folder.path().join("milonga.deb")).unwrap();
    copy_program(source.join("tests/cluster/three-machines"), &folder.path().join("walk")).await;

    let user = if geteuid().is_root() { NOBODY } else { geteuid().as_raw() };
    let drives = ["a", "b", "c"].map(|image| LoopDevice::attach(&folder.path().join(image), user));
    let mut walk = tokio::process::Command::new("unshare");
    walk.args([
        "--map-root-user",
        "--net",
        "--mount",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "./walk",
    ]);
    walk.args(drives.iter().map(|drive| &drive.0)).current_dir(&folder).kill_on_drop(true);
    walk.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    if geteuid().is_root() {
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        walk.uid(NOBODY).gid(NOBODY);
    }
    // Each wait of the script has a limit of its own.
    let output = walk.output().await.unwrap();
    let [said, complained] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && said.ends_with("done\n"), "{said}\n{complained}");
}
