//! The asking end: one connection to each host, which carries many questions.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use milonga_protocol::wire::Address;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::protocol::{self, PATIENCE, Question, Reply};
use crate::core::Core;
use crate::limits::{MAX_RECORD, MAX_REMOTE_READ};
use crate::lock;

type Call = (Question, oneshot::Sender<Reply>);

#[derive(Default)]
pub(crate) struct Connections(Mutex<BTreeMap<Address, mpsc::UnboundedSender<Call>>>);

impl Connections {
    pub(super) async fn ask(
        &self,
        core: &Arc<Core>,
        address: &Address,
        question: Question,
    ) -> Reply {
        if question.keys.packed().size() > MAX_RECORD {
            return Err(format!("the keys are over the limit of {MAX_RECORD} bytes"));
        }
        let (reply, answered) = oneshot::channel();
        let connection = self.open(core, address);
        let _ = connection.send((question, reply));
        let Ok(reply) = timeout(PATIENCE, answered).await else {
            // Dropping the last sender ends the connection.
            lock(&self.0).retain(|_, other| !other.same_channel(&connection));
            return Err(format!("no answer in {PATIENCE:?}"));
        };
        reply.unwrap_or_else(|_| Err("the connection was closed".into()))
    }

    fn open(&self, core: &Arc<Core>, address: &Address) -> mpsc::UnboundedSender<Call> {
        let mut connections = lock(&self.0);
        if let Some(open) = connections.get(address).filter(|open| !open.is_closed()) {
            return open.clone();
        }
        let (connection, calls) = mpsc::unbounded_channel();
        let task = run(core.clone(), address.clone(), calls);
        core.executor.spawn(core.stopped.clone().run_until_cancelled_owned(task));
        connections.retain(|_, open| !open.is_closed());
        connections.insert(address.clone(), connection.clone());
        connection
    }
}

async fn run(core: Arc<Core>, address: Address, mut calls: mpsc::UnboundedReceiver<Call>) {
    let waiting = Mutex::new(BTreeMap::new());
    let Err(error) = converse(&core, &address, &mut calls, &waiting).await else { return };
    calls.close();
    let unsent = std::iter::from_fn(|| calls.try_recv().ok()).map(|(_, reply)| reply);
    for reply in std::mem::take(&mut *lock(&waiting)).into_values().chain(unsent) {
        let _ = reply.send(Err(error.to_string()));
    }
}

async fn converse(
    core: &Core,
    address: &Address,
    calls: &mut mpsc::UnboundedReceiver<Call>,
    waiting: &Mutex<BTreeMap<u64, oneshot::Sender<Reply>>>,
) -> io::Result<()> {
    let dialer = core.client.dialer();
    let open = async {
        let mut socket = dialer.network.connect(address).await?;
        if let Some(tls) = &dialer.tls {
            socket = Box::new(tls.connect_to_host(address, socket).await?);
        }
        protocol::greet(socket, dialer.cluster, MAX_REMOTE_READ).await
    };
    let (output, mut input) = timeout(PATIENCE, open).await??.split();
    let mut last_id = 0;
    let questions = stream::poll_fn(|cx| calls.poll_recv(cx)).map(|(question, reply)| {
        last_id += 1;
        lock(waiting).insert(last_id, reply);
        Ok(protocol::encode(last_id, &question))
    });
    let answers = async {
        while let Some(frame) = input.next().await {
            let (id, answer) = protocol::decode(&frame?)?;
            if let Some(reply) = lock(waiting).remove(&id) {
                let _ = reply.send(answer);
            }
        }
        Err(io::Error::other("it closed the connection"))
    };
    tokio::select! {
        biased;
        result = questions.forward(output) => result,
        result = answers => result,
    }
}
