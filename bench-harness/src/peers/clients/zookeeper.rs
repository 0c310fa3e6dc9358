//! One load for three ZooKeeper servers and for a gateway on a mirrored pair.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use bytesize::{GIB, MIB};
use futures_util::future::{join, try_join_all};
use milonga_local::{ClusterOptions, ClusterShape, DataDir, Doing, LocalCluster, ServerRole};
use procfs::process::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error as ZkError};

use super::calls::{PeerClient, VALUE_SIZE, drive, refused, unsupported, value};
use crate::peers::processes::{RunProcesses, locate};
use crate::peers::report::RunFigures;
use crate::peers::rows::PeerCall;
use crate::{Load, Outcome, Result, Timing};

/// A fixed heap, and the collector that is meant for throughput.
const JVM: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC -XX:-UsePerfData \
                   org.apache.zookeeper.server.quorum.QuorumPeerMain";
const PERSISTENT: CreateOptions<'static> = CreateMode::Persistent.with_acls(Acls::anyone_all());
/// The znodes that a load chooses from, and that a fill puts under each parent.
const ZNODES: usize = 1000;
/// A node that has been idle for this long has begun to write its drive ahead, or has finished.
const QUIET: Duration = Duration::from_millis(500);

static PATHS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..ZNODES).map(|number| format!("/{number:015}")).collect());

/// ZooKeeper's servers, with the defaults by which each syncs its log.
pub(in crate::peers) struct Ensemble {
    processes: RunProcesses,
    /// The leader's is first, so that a lone client gets it.
    ports: [u16; 3],
}

impl Ensemble {
    pub(super) async fn start(mut processes: RunProcesses) -> Result<Self> {
        let members = [0, 1, 2].map(|id| {
            let [client, quorum, election] = [0, 3, 6].map(|first| processes.port(first + id));
            format!("server.{id}=127.0.0.1:{quorum}:{election};127.0.0.1:{client}\n")
        });
        for id in 0..3 {
            let directory = processes.directory().join(id.to_string());
            let settings = format!(
                "tickTime=2000\ninitLimit=10\nsyncLimit=5\nadmin.enableServer=false\n\
                 dataDir=./{id}\n{}",
                members.concat()
            );
            fs::create_dir(&directory)
                .and_then(|()| fs::write(directory.join("myid"), id.to_string()))
                .and_then(|()| fs::write(directory.join("zoo.cfg"), settings))
                .doing_to("write to", &directory)?;
            processes.serve("", "java", &format!("{JVM} ./{id}/zoo.cfg"))?;
        }
        let mut ports = [0, 1, 2].map(|id| processes.port(id));
        let leads = processes.until_ready(|| try_join_all(ports.map(is_leader))).await?;
        ports.swap(0, leads.iter().position(|leads| *leads).unwrap_or(0));
        Ok(Self { processes, ports })
    }

    /// Has the JVM compile what each kind of call runs.
    pub(super) async fn warmed(self, time: Duration) -> Result<Self> {
        use PeerCall::{GetData, SetData, SyncAndGetData};
        let calls = [GetData, SyncAndGetData, SetData(VALUE_SIZE)];
        let timing = Timing { warmup: Duration::ZERO, duration: time / 9 };
        for call in calls.repeat(3) {
            self.load(call, Load::closed(8, 32), timing).await?;
        }
        Ok(self)
    }

    pub(super) async fn load(
        &self,
        call: PeerCall,
        load: Load,
        timing: Timing,
    ) -> Result<RunFigures> {
        load_znodes(&self.ports, &self.processes.pids(), call, load, timing).await
    }

    /// A JVM takes the heap that it is given, so this counts only what a full collection leaves.
    pub(super) async fn memory(self, znodes: usize) -> Result<RunFigures> {
        fill(self.processes.port(0), znodes).await?;
        let pid = self.processes.pids()[0];
        let counted =
            self.processes.run(&locate("jcmd")?, &format!("{pid} GC.class_histogram")).await;
        // A JVM that is killed leaves the socket on which it heard `jcmd`.
        let _ = fs::remove_file(format!("/tmp/.java_pid{pid}"));
        // The histogram ends with the total of its bytes.
        let memory_bytes = counted?.split_whitespace().last().and_then(|total| total.parse().ok());
        Ok(RunFigures { memory_bytes, ..RunFigures::default() })
    }
}

/// Fails unless the server is part of a quorum.
async fn is_leader(port: u16) -> Result<bool> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(refused)?;
    let mut status = String::new();
    socket.write_all(b"srvr").await.map_err(refused)?;
    socket.read_to_string(&mut status).await.map_err(refused)?;
    let mode = status.lines().find_map(|line| line.strip_prefix("Mode: "));
    mode.map(|mode| mode == "leader").ok_or_else(|| refused(&status))
}

pub(super) async fn load_gateway(
    binary: &Path,
    processes: &RunProcesses,
    call: PeerCall,
    load: Load,
    timing: Timing,
) -> Result<RunFigures> {
    let cluster = start_gateway(binary, processes).await?;
    let pids = Vec::from_iter(cluster.servers().iter().filter_map(|server| server.pid()));
    if !matches!(call, PeerCall::GetData) {
        write_drives_ahead(processes.port(0), &pids).await?;
    }
    load_znodes(&[processes.port(0)], &pids, call, load, timing).await
}

/// Uses up the zones that were opened on new blocks, and lets the idle nodes prepare the next. The
/// load then writes over blocks that were written before, as for all but the start of a node's life.
async fn write_drives_ahead(port: u16, pids: &[u32]) -> Result<()> {
    let (ZnodeClient(client), filler) = (ZnodeClient::connect(port).await?, value(512 << 10));
    for data in std::iter::repeat_n(&filler[..], 48).chain([&[][..]]) {
        client.set_data("/", data, None).await.map_err(refused)?;
    }
    let bytes = |pid: &u32| Some(Process::new(pid.cast_signed()).ok()?.io().ok()?.write_bytes);
    let mut before = None;
    loop {
        let written: u64 = pids.iter().filter_map(bytes).sum();
        if before.replace(written).is_some_and(|before| written.saturating_sub(before) < MIB) {
            return Ok(());
        }
        sleep(QUIET).await;
    }
}

pub(super) async fn gateway_memory(
    binary: &Path,
    processes: &RunProcesses,
    znodes: usize,
) -> Result<RunFigures> {
    let cluster = start_gateway(binary, processes).await?;
    fill(processes.port(0), znodes).await?;
    let gateway = cluster.servers().iter().find(|server| server.role == ServerRole::Zk);
    let bytes = gateway.and_then(|gateway| milonga_local::resident_bytes(gateway.pid()?));
    Ok(RunFigures { memory_bytes: bytes.map(|bytes| bytes as f64), ..RunFigures::default() })
}

async fn start_gateway(binary: &Path, processes: &RunProcesses) -> Result<LocalCluster> {
    let options = ClusterOptions {
        data_dir: DataDir::TemporaryIn(processes.directory().into()),
        zk_port: Some(processes.port(0)),
        shape: ClusterShape { spares: 0, drive_size: 2 * GIB, ..ClusterShape::default() },
        ..ClusterOptions::new(binary)
    };
    Ok(LocalCluster::start(options).await?)
}

/// Gives each znode a value of the size that `call` reads or writes, and then repeats that.
async fn load_znodes(
    ports: &[u16],
    pids: &[u32],
    call: PeerCall,
    load: Load,
    timing: Timing,
) -> Result<RunFigures> {
    let client = Client::connect(&format!("127.0.0.1:{}", ports[0])).await.map_err(refused)?;
    let size = if let PeerCall::SetData(size) = call { size } else { VALUE_SIZE };
    let write = async |path: &String| match client.create(path, &value(size), &PERSISTENT).await {
        Err(ZkError::NodeExists) => client.set_data(path, &value(size), None).await.map(drop),
        created => created.map(drop),
    };
    try_join_all(PATHS.iter().map(write)).await.map_err(refused)?;
    drive::<ZnodeClient>(ports, pids, call, load, timing).await
}

async fn fill(port: u16, znodes: usize) -> Result<()> {
    let ZnodeClient(client) = ZnodeClient::connect(port).await?;
    for first in (0..znodes).step_by(ZNODES) {
        let (mut multi, parent) =
            (client.new_multi_writer(), format!("/fill-{:04}", first / ZNODES));
        multi.add_create(&parent, &[], &PERSISTENT).map_err(refused)?;
        for number in first..znodes.min(first + ZNODES) {
            let path = format!("{parent}/node-{number:07}");
            multi.add_create(&path, &value(VALUE_SIZE), &PERSISTENT).map_err(refused)?;
        }
        multi.commit().await.map_err(refused)?;
    }
    // ZooKeeper keeps its last 500 requests, which must not be the large ones.
    let small = (0..1000).map(|_| client.set_data("/fill-0000", &[], None));
    try_join_all(small).await.map_err(refused)?;
    match client.count_descendants_number("/").await.map_err(refused)? {
        stored if stored >= znodes => Ok(()),
        stored => Err(refused(format!("only {stored} of {znodes} znodes are there"))),
    }
}

struct ZnodeClient(Client);

impl PeerClient for ZnodeClient {
    async fn connect(port: u16) -> Result<Self> {
        let client = Client::connect(&format!("127.0.0.1:{port}")).await.map_err(refused)?;
        // Its server may not have the znodes yet.
        client.sync("/").await.map_err(refused)?;
        Ok(Self(client))
    }

    async fn call(&self, call: PeerCall) -> Result<Outcome> {
        let (client, path) = (&self.0, &PATHS[fastrand::usize(..ZNODES)]);
        let read = match call {
            PeerCall::SetData(size) => {
                let written = client.set_data(path, &value(size), None).await;
                return written.map(|_| Outcome::Acknowledged).map_err(refused);
            }
            PeerCall::GetData => client.get_data(path).await,
            PeerCall::SyncAndGetData => {
                // A session's calls are served in order, so the read need not wait for the sync.
                let (synced, read) = join(client.sync(path), client.get_data(path)).await;
                synced.and(read)
            }
            _ => return Err(unsupported(call)),
        };
        match read.map_err(refused)?.0.len() {
            VALUE_SIZE => Ok(Outcome::Acknowledged),
            size => Err(refused(format!("{path} has {size} bytes"))),
        }
    }
}
