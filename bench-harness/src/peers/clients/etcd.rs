//! etcd: two members, loaded at their leader.
//!
//! The `etcd-client` crate cannot be built without `protoc`. This uses the gRPC client that it does,
//! with the few fields of etcd's `rpc.proto` that the calls need.

use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use super::calls::{
    KEYS, PeerClient, RARE_COLLECTIONS, VALUE_SIZE, committed, key, refused, transaction_keys,
    unsupported, value,
};
use crate::peers::processes::RunProcesses;
use crate::peers::rows::PeerCall;
use crate::{Outcome, Result};

/// etcd keeps every revision, so puts to a few keys are a log whose offsets are revisions.
const LOG_KEYS: u32 = 1000;
/// Within etcd's limit of 128.
const PUTS_IN_A_TXN: u32 = 100;
/// `Compare.CompareTarget.MOD`.
const MOD_REVISION: i32 = 2;

/// Starts the pair with the keys that `call` needs, and gives its leader's port.
pub(super) async fn start(processes: &mut RunProcesses, call: PeerCall) -> Result<u16> {
    let urls = [0, 1, 2, 3, 4, 5].map(|nth| format!("http://127.0.0.1:{}", processes.port(nth)));
    let members = format!("0={},1={}", urls[2], urls[3]);
    for nth in 0..2 {
        let [client, peer, http] = [0, 2, 4].map(|first| &urls[first + nth]);
        let arguments = format!(
            "--name {nth} --data-dir {nth} --initial-cluster {members} \
             --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
             --quota-backend-bytes 8000000000 --log-level error"
        );
        // With HTTP on a port of its own, gRPC is served directly. As a flag, this would stop a
        // release that is too old to know it.
        let variables = format!("{RARE_COLLECTIONS} ETCD_LISTEN_CLIENT_HTTP_URLS={http}");
        processes.serve(&variables, "etcd", &arguments)?;
    }
    let ports = [0, 1].map(|nth| processes.port(nth));
    let leader = processes.until_ready(|| find_leader(ports)).await?;
    if let PeerCall::Transact = call {
        let client = EtcdClient::connect(leader).await?;
        for first in (0..KEYS).step_by(PUTS_IN_A_TXN as usize) {
            client.txn(Vec::new(), (first..first + PUTS_IN_A_TXN).map(key).map(put)).await?;
        }
    }
    Ok(leader)
}

async fn find_leader(ports: [u16; 2]) -> Result<u16> {
    for port in ports {
        let client = EtcdClient::connect(port).await?;
        let status: StatusResponse = client.unary("/etcdserverpb.Maintenance/Status", ()).await?;
        if status.header.is_some_and(|header| header.member_id == status.leader) {
            return Ok(port);
        }
    }
    Err(refused("there is no leader"))
}

pub(super) struct EtcdClient(Channel);

impl PeerClient for EtcdClient {
    async fn connect(port: u16) -> Result<Self> {
        let endpoint = Channel::from_shared(format!("http://127.0.0.1:{port}")).map_err(refused)?;
        endpoint.connect().await.map(Self).map_err(refused)
    }

    async fn call(&self, call: PeerCall) -> Result<Outcome> {
        match call {
            PeerCall::Append(size) => {
                let put = PutRequest { key: key(fastrand::u32(..LOG_KEYS)), value: value(size) };
                self.unary("/etcdserverpb.KV/Put", put).await.map(|()| Outcome::Acknowledged)
            }
            PeerCall::Transact => {
                let [read, written] = transaction_keys();
                let seen = self.txn(Vec::new(), read.map(range)).await?.responses;
                let pairs = seen.into_iter().filter_map(|it| it.range).flat_map(|it| it.kvs);
                let unchanged = Vec::from_iter(pairs.map(|RevisedKey { key, mod_revision }| {
                    TxnCompare { target: MOD_REVISION, key, mod_revision }
                }));
                if unchanged.len() != 3 {
                    return Err(refused("a key is missing"));
                }
                Ok(committed(self.txn(unchanged, written.map(put)).await?.succeeded))
            }
            _ => Err(unsupported(call)),
        }
    }
}

impl EtcdClient {
    async fn txn(
        &self,
        compare: Vec<TxnCompare>,
        success: impl IntoIterator<Item = RequestOp>,
    ) -> Result<TxnResponse> {
        let request = TxnRequest { compare, success: success.into_iter().collect() };
        self.unary("/etcdserverpb.KV/Txn", request).await
    }

    async fn unary<R: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<R> {
        let (mut grpc, path) = (Grpc::new(self.0.clone()), method.parse().map_err(refused)?);
        grpc.ready().await.map_err(refused)?;
        let reply = grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await;
        reply.map(tonic::Response::into_inner).map_err(refused)
    }
}

/// The commit checks what was read, so the member need not confirm that it leads.
fn range(key: Vec<u8>) -> RequestOp {
    RequestOp { range: Some(RangeRequest { key, serializable: true }), put: None }
}

fn put(key: Vec<u8>) -> RequestOp {
    RequestOp { range: None, put: Some(PutRequest { key, value: value(VALUE_SIZE) }) }
}

/// Declares messages, with each field as `name: Type = [its prost attributes]`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($prost:tt)*]),* $(,)? })*) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($prost)*)] $field: $type),* }
    )*};
}

messages! {
    PutRequest { key: Vec<u8> = [bytes, tag = 1], value: Vec<u8> = [bytes, tag = 2] }
    RangeRequest { key: Vec<u8> = [bytes, tag = 1], serializable: bool = [bool, tag = 7] }
    RangeResponse { kvs: Vec<RevisedKey> = [message, repeated, tag = 2] }
    RevisedKey { key: Vec<u8> = [bytes, tag = 1], mod_revision: i64 = [int64, tag = 3] }
    RequestOp {
        range: Option<RangeRequest> = [message, tag = 1],
        put: Option<PutRequest> = [message, tag = 2],
    }
    ResponseOp { range: Option<RangeResponse> = [message, tag = 1] }
    TxnCompare {
        target: i32 = [int32, tag = 2],
        key: Vec<u8> = [bytes, tag = 3],
        mod_revision: i64 = [int64, tag = 6],
    }
    TxnRequest {
        compare: Vec<TxnCompare> = [message, repeated, tag = 1],
        success: Vec<RequestOp> = [message, repeated, tag = 2],
    }
    TxnResponse {
        succeeded: bool = [bool, tag = 2],
        responses: Vec<ResponseOp> = [message, repeated, tag = 3],
    }
    ResponseHeader { member_id: u64 = [uint64, tag = 2] }
    StatusResponse {
        header: Option<ResponseHeader> = [message, tag = 1],
        leader: u64 = [uint64, tag = 4],
    }
}
