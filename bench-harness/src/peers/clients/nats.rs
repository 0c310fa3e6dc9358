//! NATS JetStream: one stream on two servers, which both sync every message.
//!
//! JetStream's calls are requests with replies in JSON, so the crate's core is all that is built.

use std::fs;
use std::time::Duration;

use bytes::Bytes;
use milonga_local::Doing;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::calls::{PeerClient, RARE_COLLECTIONS, refused, unsupported, value};
use crate::peers::processes::RunProcesses;
use crate::peers::rows::PeerCall;
use crate::{Outcome, Result};

/// Servers that have yet to choose a leader leave a request unanswered.
const ELECTION_PATIENCE: Duration = Duration::from_secs(1);

/// Starts the pair with a stream, and gives the port of its leader.
pub(super) async fn start(processes: &mut RunProcesses) -> Result<u16> {
    let routes = [2, 3].map(|nth| format!("nats://127.0.0.1:{}", processes.port(nth)));
    for nth in 0..2 {
        let (port, name) = (processes.port(nth), format!("{nth}.conf"));
        let route = format!("127.0.0.1:{}", processes.port(2 + nth));
        let settings = json!({
            "server_name": port.to_string(),
            "listen": format!("127.0.0.1:{port}"),
            "jetstream": { "store_dir": nth.to_string(), "sync_interval": "always" },
            "cluster": { "name": "peers", "listen": route, "routes": routes },
        });
        let path = processes.directory().join(&name);
        fs::write(&path, format!("{settings:#}")).doing_to("write", &path)?;
        processes.serve(RARE_COLLECTIONS, "nats-server", &format!("--config {name}"))?;
    }
    let port = processes.port(0);
    let attempt =
        || async move { timeout(ELECTION_PATIENCE, make_stream(port)).await.map_err(refused)? };
    processes.until_ready(attempt).await
}

/// Gives its leader's name, which is that server's port.
async fn make_stream(port: u16) -> Result<u16> {
    let client = NatsClient::connect(port).await?;
    let stream =
        json!({ "name": "log", "subjects": ["log"], "storage": "file", "num_replicas": 2 });
    let made = client.request("$JS.API.STREAM.CREATE.log", stream.to_string().into()).await?;
    let made: Value = serde_json::from_slice(&made).map_err(refused)?;
    made["cluster"]["leader"].as_str().and_then(|it| it.parse().ok()).ok_or_else(|| refused(made))
}

pub(super) struct NatsClient(async_nats::Client);

/// The acknowledgement of a message. That of one which was refused has zero here.
#[derive(Deserialize)]
struct PublishAck {
    seq: u64,
}

impl PeerClient for NatsClient {
    async fn connect(port: u16) -> Result<Self> {
        async_nats::connect(format!("127.0.0.1:{port}")).await.map(Self).map_err(refused)
    }

    async fn call(&self, call: PeerCall) -> Result<Outcome> {
        let PeerCall::Append(size) = call else { return Err(unsupported(call)) };
        let reply = self.request("log", value(size).into()).await?;
        match serde_json::from_slice(&reply) {
            Ok(PublishAck { seq: 1.. }) => Ok(Outcome::Acknowledged),
            _ => Err(refused(String::from_utf8_lossy(&reply))),
        }
    }
}

impl NatsClient {
    async fn request(&self, subject: &'static str, payload: Bytes) -> Result<Bytes> {
        Ok(self.0.request(subject, payload).await.map_err(refused)?.payload)
    }
}
