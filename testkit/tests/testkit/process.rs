//! What a cluster does to the process that it runs in. Each test is alone in a process of its own.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, panic, thread};

use milonga_testkit::{Cluster, Options};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::wait::{WaitPidFlag, waitpid};

use crate::{Result, log};

/// It is set in a test's own process.
const ALONE: &str = "MILONGA_TEST_IS_ALONE";

/// The command that runs the calling test again, after the words of `wrapper`.
fn rerun(wrapper: &[&str], temporary: &Path) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(ALONE, "1").env("TMPDIR", temporary);
    command
}

/// Runs `test` in a process whose temporary directory is a new one in `parent`, and checks that it
/// leaves nothing there.
fn alone(wrapper: &[&str], parent: impl AsRef<Path>, test: impl FnOnce() -> Result) -> Result {
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let temporary = tempfile::tempdir_in(parent)?;
    let output = rerun(wrapper, temporary.path()).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    assert_eq!(count(temporary.path()), 0);
    Ok(())
}

fn count(folder: impl AsRef<Path>) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn eventually<T: PartialEq + fmt::Debug>(expected: T, mut observe: impl FnMut() -> T) {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        match observe() {
            seen if seen == expected => return,
            seen => assert!(Instant::now() < deadline, "{seen:?} is not {expected:?}"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// A file of `/proc` for each thread, by the thread's id.
fn of_threads(file: &str) -> BTreeMap<String, String> {
    let read = |task: fs::DirEntry| {
        let text = fs::read_to_string(task.path().join(file)).ok()?;
        Some((task.file_name().into_string().ok()?, text))
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(read).collect()
}

/// What this process holds and has set.
#[derive(Debug, PartialEq)]
struct Footprint {
    threads: BTreeMap<String, String>,
    descriptors: usize,
    files: usize,
    has_children: bool,
    signals: Vec<String>,
    limits: String,
}

impl Footprint {
    fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let signals =
            status.lines().filter(|it| it.starts_with("SigCgt") || it.starts_with("SigIgn"));
        Self {
            threads: of_threads("comm"),
            descriptors: count("/proc/self/fd"),
            files: count(env::temp_dir()),
            has_children: waitpid(None, Some(WaitPidFlag::WNOHANG)) != Err(Errno::ECHILD),
            signals: signals.map(Into::into).collect(),
            limits: fs::read_to_string("/proc/self/limits").unwrap(),
        }
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn are_free(addresses: &str) -> bool {
    addresses.split(',').all(|address| TcpListener::bind(address).is_ok())
}

#[test]
fn a_panic_in_a_runtime_with_servers_paused_and_killed_leaves_nothing() -> Result {
    alone(&[], env::temp_dir(), || {
        // The C library sets a handler with its first thread, and tokio keeps a socket pair.
        thread::Builder::new().name("warm-up".into()).spawn(|| block_on(async {}))?.join().unwrap();
        eventually(false, || of_threads("comm").values().any(|name| name.contains("warm-up")));
        let (before, mut addresses) = (Footprint::now(), String::new());
        let test = async {
            let cluster = Cluster::start().unwrap();
            addresses = cluster.addresses();
            cluster.client().await.unwrap().append("tea").await.unwrap();
            assert!(!are_free(&addresses) && Footprint::now().has_children);
            cluster.active_sequencer().await.unwrap().pause();
            cluster.nodes()[0].pause();
            cluster.nodes()[1].restart().unwrap();
            cluster.nodes()[2].kill();
            panic!("on purpose");
        };
        let panic = panic::catch_unwind(panic::AssertUnwindSafe(|| block_on(test))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        assert_eq!(count(env::temp_dir()), 0);
        // The kernel lists a thread for a moment after it has been joined.
        eventually(before, Footprint::now);
        eventually(true, || are_free(&addresses));
        Ok(())
    })
}

#[test]
fn a_process_that_is_killed_leaves_no_files() -> Result {
    if env::var_os(ALONE).is_some() {
        let cluster = Cluster::start()?;
        cluster.nodes()[0].pause();
        eprintln!("started");
        return Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?);
    }
    let temporary = tempfile::tempdir()?;
    let mut command = rerun(&[], temporary.path());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(child.stderr.take().unwrap()).lines().next();
    let folders = count(temporary.path());
    child.kill()?;
    child.wait()?;
    assert_eq!((said.transpose()?.as_deref(), folders), (Some("started"), 1));
    eventually(0, || count(temporary.path()));
    Ok(())
}

#[test]
fn no_thread_of_a_paused_server_runs() -> Result {
    alone(&[], env::temp_dir(), || {
        // Heartbeats would wake every core and controller several times while they are watched.
        let timeout = Duration::from_millis(500);
        let cluster = Cluster::start_with(Options::default().suspicion_timeout(timeout))?;
        let switches = || {
            let is_server = |it: &String| {
                ["core-0", "controller", "keeper"].iter().any(|name| it.contains(name))
            };
            let statuses = of_threads("status").into_values().filter(is_server);
            Vec::from_iter(statuses.map(|it| it.split_once("voluntary").unwrap().1.to_owned()))
        };
        let are_still = || {
            let before = switches();
            thread::sleep(timeout);
            assert_eq!(before.len(), 9);
            before == switches()
        };
        assert!(!are_still());
        cluster.servers().iter().for_each(|server| server.pause());
        eventually(true, are_still);
        cluster.servers().iter().for_each(|server| server.resume());
        Ok(block_on(cluster.healthy())?)
    })
}

#[test]
fn parallel_clusters_share_nothing_and_are_given_the_descriptors_that_they_need() -> Result {
    const CLUSTERS: usize = 8;
    alone(&[], env::temp_dir(), || {
        setrlimit(Resource::RLIMIT_NOFILE, 400, getrlimit(Resource::RLIMIT_NOFILE)?.1)?;
        drop(Cluster::start()?);
        assert_eq!(getrlimit(Resource::RLIMIT_NOFILE)?.0, 400);

        let clusters = thread::scope(|scope| {
            let starts = [(); CLUSTERS].map(|()| scope.spawn(Cluster::start));
            starts.into_iter().map(|it| Ok(it.join().unwrap()?)).collect::<Result<Vec<_>>>()
        })?;
        assert!(getrlimit(Resource::RLIMIT_NOFILE)?.0 > 400);
        block_on(async {
            for cluster in &clusters {
                let client = cluster.client().await?;
                client.append(cluster.addresses()).await?;
                assert_eq!(log(&client).await?, cluster.addresses());
            }
            Ok(())
        })
    })
}

#[test]
fn the_temporary_directory_can_be_in_memory() -> Result {
    alone(&[], "/dev/shm", || {
        let cluster =
            Cluster::start_with(Options::default().copies(1).spares(0).drive_size(48 << 20))?;
        block_on(async { cluster.client().await?.append("tea").await })?;
        Ok(())
    })
}

#[test]
fn where_io_uring_is_not_allowed_the_error_says_how_to_allow_it() -> Result {
    let refuse = "--inject=io_uring_setup:error=EPERM";
    let strace = ["strace", "-f", "--seccomp-bpf", "-o/dev/null", "--trace=io_uring_setup", refuse];
    alone(&strace, env::temp_dir(), || {
        let error = Cluster::start().unwrap_err().to_string();
        assert!(error.contains("cannot start io_uring") && error.contains("seccomp"), "{error}");
        Ok(())
    })
}
