//! What ZooKeeper's calls cost a gateway, and what its writes cost another that only plays them.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use bytesize::MIB;
use futures_util::future::try_join_all;
use milonga_local::{
    ChildProcess, ClusterOptions, ClusterShape, DataDir, Doing, LocalCluster, PortRange,
};
use milonga_objects::namespace::Grant;
use milonga_zookeeper::client::{ZkClient, ZkSession};
use milonga_zookeeper::protocol::{Code, Put, op};

use super::calls::{VALUES, line};
use crate::meter::cpu_time;
use crate::profile::HostCosts;
use crate::{Error, Result};

const CONNECTIONS: usize = 8;
/// The znodes of each connection, which has a call in flight on every one.
const ZNODES: usize = 32;
const ANY_VERSION: i32 = -1;
const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
enum Call<'a> {
    Create,
    Set(&'a [u8]),
    Get,
}

struct Connection {
    client: ZkClient,
    paths: Vec<String>,
}

pub(super) async fn measure(binary: &Path, directory: &Path, each: Duration) -> Result<HostCosts> {
    let shape = ClusterShape { copies: 2, spares: 0, drive_size: 512 * MIB, ..Default::default() };
    let data_dir = DataDir::TemporaryIn(directory.into());
    let options = ClusterOptions { data_dir, shape, ..ClusterOptions::new(binary) };
    let (cluster, ports) = (LocalCluster::start(options).await?, PortRange::free(2)?);
    let mut gateways = Vec::new();
    for port in [ports.first, ports.first + 1] {
        let mut command = Command::new(binary);
        command.args(["zk", &format!("--listen=127.0.0.1:{port}"), "--cluster"]);
        command.arg(cluster.cluster_file_path());
        let log = cluster.directory().join(format!("zk-{port}.log"));
        gateways.push(ChildProcess::spawn("a gateway", &command, log)?);
        gateways.last_mut().expect("it was just added").until_listening(port).await?;
    }
    let cpu = || {
        let used = [0, 1].map(|nth| cpu_time(gateways[nth].pid()?));
        let [Some(serving), Some(other)] = used else {
            return Err(Error::Spoiled("a gateway's CPU time cannot be read".into()));
        };
        Ok([serving, other])
    };

    let opened = try_join_all((0..CONNECTIONS).map(|nth| Connection::open(ports.first, nth))).await;
    let mut connections = opened.doing("connect to a gateway")?;
    let mut repeat = async |call: Call<'_>, time: Duration| {
        let calls = connections.iter_mut().map(|connection| connection.repeat(call, time));
        let counts = try_join_all(calls).await.doing("call a gateway")?;
        Ok::<_, Error>(counts.iter().sum::<usize>() as f64)
    };
    let mut cost = async |call: Call<'_>| {
        repeat(call, each / 2).await?;
        let (before, count, after) = (cpu()?, repeat(call, each).await?, cpu()?);
        Ok::<_, Error>([0, 1].map(|nth| (after[nth] - before[nth]).as_secs_f64() / count))
    };
    let mut costs = Vec::new();
    for size in VALUES {
        let [write, playback] = cost(Call::Set(&vec![b'z'; size])).await?;
        costs.push([write, playback, cost(Call::Get).await?[0]]);
    }
    let [write, playback, read] = [0, 1, 2].map(|nth| line(VALUES, [costs[0][nth], costs[1][nth]]));
    Ok(HostCosts { write, playback, read })
}

impl Connection {
    async fn open(port: u16, number: usize) -> io::Result<Self> {
        let session = ZkSession { timeout: SESSION_TIMEOUT, ..ZkSession::default() };
        let client = ZkClient::connect(&format!("127.0.0.1:{port}"), session).await?;
        let client = client.ok_or_else(|| io::Error::other("it gave no session"))?;
        let paths = (0..ZNODES).map(|nth| format!("/znode-{number}-{nth:02}")).collect();
        let mut connection = Self { client, paths };
        connection.call_each(Call::Create).await.map(|()| connection)
    }

    /// Gives the number of calls that it made, which is never zero.
    async fn repeat(&mut self, call: Call<'_>, time: Duration) -> io::Result<usize> {
        let (start, mut count) = (Instant::now(), 0);
        while count == 0 || start.elapsed() < time {
            self.call_each(call).await?;
            count += ZNODES;
        }
        Ok(count)
    }

    async fn call_each(&mut self, call: Call<'_>) -> io::Result<()> {
        for path in &self.paths {
            match call {
                Call::Create => self
                    .client
                    .send(op::CREATE, |out| out.text(path).buffer(None).acl(&Grant::open()).int(0)),
                Call::Set(value) => self
                    .client
                    .send(op::SET_DATA, |out| out.text(path).buffer(Some(value)).int(ANY_VERSION)),
                Call::Get => self.client.send(op::GET_DATA, |out| out.text(path).flag(false)),
            };
        }
        for _ in &self.paths {
            let code = self.client.receive().await?.code;
            if code != Code::OK {
                return Err(io::Error::other(format!("it answered with the error {}", code.0)));
            }
        }
        Ok(())
    }
}
