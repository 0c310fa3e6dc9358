//! Valkey: a primary and a replica, which both sync every write.

use std::fs;

use futures_util::future::try_join_all;
use milonga_local::Doing;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, Value, cmd};
use tokio::sync::{mpsc, oneshot};

use super::calls::{
    KEYS, PeerClient, VALUE_SIZE, committed, key, refused, transaction_keys, unsupported, value,
};
use crate::peers::processes::RunProcesses;
use crate::peers::rows::PeerCall;
use crate::{Outcome, Result};

/// Snapshots and rewrites of the log would only slow it.
const SETTINGS: &str = "--bind 127.0.0.1 --appendonly yes --appendfsync always --save \
                        --auto-aof-rewrite-percentage 0 --repl-diskless-sync-delay 0";
/// Sets the last three keys if the first three still start as they did when they were read. Unlike
/// `WATCH`, this lets one connection have many transactions in flight.
const COMMIT: &str = "
    for nth, now in ipairs(redis.call('MGET', unpack(KEYS, 1, 3))) do
        if now:sub(1, #ARGV[nth]) ~= ARGV[nth] then return 0 end
    end
    redis.call('MSET', KEYS[4], ARGV[4], KEYS[5], ARGV[5], KEYS[6], ARGV[6])
    return 1";
/// Values are random, so this many of their bytes serve as a version.
const VERSION_BYTES: usize = 8;
const REPLICA_PATIENCE_MS: u32 = 10_000;

/// Starts the pair with the keys that `call` needs, and gives the primary's port.
pub(super) async fn start(processes: &mut RunProcesses, call: PeerCall) -> Result<u16> {
    let primary = processes.port(0);
    for (nth, role) in [(0, String::new()), (1, format!("--replicaof 127.0.0.1 {primary}"))] {
        let (port, directory) = (processes.port(nth), processes.directory().join(nth.to_string()));
        fs::create_dir(&directory).doing_to("create", &directory)?;
        let arguments = format!("--port {port} --dir {nth} {SETTINGS} {role}");
        processes.serve("", "valkey-server", &arguments)?;
        processes.until_ready(|| ValkeyClient::connect(port)).await?;
    }
    let client = ValkeyClient::connect(primary).await?;
    processes.until_ready(|| client.fill(0)).await?;
    if let PeerCall::Transact = call {
        try_join_all((0..KEYS).step_by(1000).map(|first| client.fill(first))).await?;
    }
    Ok(primary)
}

/// A connection on which the calls that are waiting share one wait for the disks, as they would
/// share a batch in Milonga's client.
pub(super) struct ValkeyClient {
    queue: mpsc::UnboundedSender<(Cmd, QueuedReply)>,
    commit_script: String,
}

struct QueuedReply {
    must_be_durable: bool,
    to: oneshot::Sender<Result<Value>>,
}

impl PeerClient for ValkeyClient {
    async fn connect(port: u16) -> Result<Self> {
        let client = Client::open(("127.0.0.1", port)).map_err(refused)?;
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let connected = client.get_multiplexed_async_connection_with_config(&patient).await;
        let mut connection = connected.map_err(refused)?;
        let loaded = cmd("SCRIPT").arg("LOAD").arg(COMMIT).query_async(&mut connection).await;
        let (queue, queued) = mpsc::unbounded_channel();
        tokio::spawn(send_batches(connection, queued));
        Ok(Self { queue, commit_script: loaded.map_err(refused)? })
    }

    async fn call(&self, call: PeerCall) -> Result<Outcome> {
        match call {
            PeerCall::Append(size) => {
                // The trim keeps its memory small and warm. Its log still takes every entry.
                let mut add = cmd("XADD");
                add.arg(&["log", "MAXLEN", "~", "10000", "*", "v"]).arg(value(size));
                self.send::<String>(add, true).await.map(|_| Outcome::Acknowledged)
            }
            PeerCall::Transact => {
                let ([read, written], mut get) = (transaction_keys(), cmd("MGET"));
                get.arg(&read);
                let seen: [[u8; VALUE_SIZE]; 3] = self.send(get, false).await?;
                let mut commit = cmd("EVALSHA");
                commit.arg(&self.commit_script).arg(6).arg(&read).arg(&written);
                commit.arg(&seen.each_ref().map(|value| &value[..VERSION_BYTES]));
                commit.arg(&[VALUE_SIZE; 3].map(value));
                self.send(commit, true).await.map(committed)
            }
            _ => Err(unsupported(call)),
        }
    }
}

impl ValkeyClient {
    /// Sets a thousand keys.
    async fn fill(&self, first: u32) -> Result<()> {
        let mut set = cmd("MSET");
        for number in first..first + 1000 {
            set.arg(key(number)).arg(value(VALUE_SIZE));
        }
        self.send(set, true).await
    }

    async fn send<T: FromRedisValue>(&self, command: Cmd, must_be_durable: bool) -> Result<T> {
        let (to, reply) = oneshot::channel();
        self.queue.send((command, QueuedReply { must_be_durable, to })).map_err(refused)?;
        T::from_redis_value(reply.await.map_err(refused)??).map_err(refused)
    }
}

async fn send_batches(
    mut connection: MultiplexedConnection,
    mut queued: mpsc::UnboundedReceiver<(Cmd, QueuedReply)>,
) {
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, usize::MAX).await > 0 {
        let (commands, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let must_be_durable = replies.iter().any(|reply| reply.must_be_durable);
        let mut values =
            exchange(&mut connection, commands, must_be_durable).await.map(Vec::into_iter);
        for reply in replies {
            let value = values.as_mut().map(|values| values.next().unwrap_or(Value::Nil));
            // Nobody listens once the run has failed.
            let _ = reply.to.send(value.map_err(refused));
        }
    }
}

async fn exchange(
    connection: &mut MultiplexedConnection,
    commands: Vec<Cmd>,
    must_be_durable: bool,
) -> Result<Vec<Value>, String> {
    let mut pipeline = Pipeline::with_capacity(commands.len() + 2);
    for command in commands {
        pipeline.add_command(command);
    }
    if must_be_durable {
        // A replica answers the first request for its offsets before it has synced, and does not
        // speak again for a second. So WAIT makes that request, and WAITAOF another.
        pipeline.cmd("WAIT").arg(1).arg(REPLICA_PATIENCE_MS);
        pipeline.cmd("WAITAOF").arg(1).arg(1).arg(REPLICA_PATIENCE_MS);
    }
    let values: Vec<Value> =
        pipeline.query_async(connection).await.map_err(|why| why.to_string())?;
    if must_be_durable && values.last() != Some(&Value::Array(vec![Value::Int(1); 2])) {
        return Err("the primary and its replica did not both sync a write".into());
    }
    Ok(values)
}
