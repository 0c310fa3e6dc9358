//! Taking a connection's requests.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use milonga_objects::lease::Moment;
use milonga_objects::namespace::Identity;
use milonga_objects::namespace::server::{NamespaceView, Txn};

use super::RequestProcessor;
use super::cnxn::{CnxnId, CnxnPhase, PendingKind};
use super::reads::{ReadContext, weight};
use crate::auth::{Answer, Gate};
use crate::disconnect::DisconnectReason;
use crate::protocol::op;
use crate::protocol::request::{self, ReadRequest, ZkRequest};

/// Writes that follow one another share an update, until it has this many bytes.
const BATCH_BYTES: usize = 60 << 10;

/// What passes between a connection's socket and the processor.
#[derive(Default)]
pub(crate) struct Buffers {
    pub(crate) input: BytesMut,
    /// The processor refills it only when it is empty.
    pub(crate) output: Vec<u8>,
    /// What must go to the log, in order, before the next exchange.
    pub(crate) txns: Vec<Txn>,
    /// A packet that the authenticator must answer, before any more are taken.
    pub(crate) login: Option<Box<[u8]>>,
}

/// The length of the packet that `input` starts with, its own four bytes included, if it says yet.
pub(crate) fn packet_length(input: &[u8], limit: usize) -> Result<Option<usize>, DisconnectReason> {
    match input.first_chunk().copied().map(u32::from_be_bytes) {
        Some(length) if length as usize > limit => {
            Err(DisconnectReason::PacketSize { length, limit })
        }
        length => Ok(length.map(|length| 4 + length as usize)),
    }
}

impl RequestProcessor {
    /// Takes the requests that the connection has room for, and hands over what is to be sent. Says
    /// whether it wants more input.
    pub(crate) fn exchange(
        &mut self,
        id: CnxnId,
        view: &NamespaceView,
        buffers: &mut Buffers,
    ) -> Result<bool, DisconnectReason> {
        if view.zxid() != self.zxid {
            return Err(DisconnectReason::Restarted);
        }
        self.hand_over(id, buffers)?;
        let cnxn = &mut self.cnxns[id];
        if self.is_stopping && cnxn.phase == CnxnPhase::Serving && cnxn.queue.is_empty() {
            cnxn.phase = CnxnPhase::Draining(DisconnectReason::Stopping);
        }
        let wants_input = !self.is_stopping && self.admit(id, view, buffers)?;
        self.hand_over(id, buffers)?;
        Ok(wants_input)
    }

    /// Takes the answer to [`Buffers::login`], and the gate that follows from it.
    pub(crate) fn authenticated(&mut self, id: CnxnId, answer: Answer, gate: Gate) {
        let cnxn = &mut self.cnxns[id];
        if cnxn.phase != CnxnPhase::Authenticating {
            return;
        }
        cnxn.authorize(&answer.identities, gate);
        cnxn.outbox.extend(answer.reply);
        // A wrong password's delay is no part of the gateway's latency.
        cnxn.stats.answered(self.zxid, Moment::now(), Duration::ZERO);
        let refused = |why| CnxnPhase::Draining(DisconnectReason::Auth(why));
        cnxn.phase = answer.refusal.map_or(CnxnPhase::Serving, refused);
    }

    fn hand_over(
        &mut self,
        id: CnxnId,
        Buffers { output, .. }: &mut Buffers,
    ) -> Result<(), DisconnectReason> {
        let cnxn = &mut self.cnxns[id];
        if output.is_empty() {
            std::mem::swap(output, &mut cnxn.outbox);
            cnxn.stats.traffic.sent_bytes += output.len() as u64;
        }
        match &cnxn.phase {
            CnxnPhase::Ended(why) => Err(why.clone()),
            CnxnPhase::Draining(why) if output.is_empty() => Err(why.clone()),
            _ => Ok(()),
        }
    }

    fn admit(
        &mut self,
        id: CnxnId,
        view: &NamespaceView,
        buffers: &mut Buffers,
    ) -> Result<bool, DisconnectReason> {
        let (Buffers { input, txns, login, .. }, cnxn) = (buffers, &mut self.cnxns[id]);
        // The bytes of the last update, while it can take more writes.
        let mut open = None;
        let mut now = None;
        while cnxn.takes_requests() {
            let length = packet_length(input, cnxn.limits.request)?;
            let Some(packet) = length.and_then(|length| input.get(4..length)) else {
                return Ok(true);
            };
            cnxn.liveness.heard = *now.get_or_insert_with(Moment::now);
            if !cnxn.liveness.is_covered() {
                self.renew_now.notify_one();
                break;
            }
            if cnxn.gate.intercepts(packet) {
                // It must not lend its rights to the reads before it.
                if cnxn.queue.is_empty() {
                    cnxn.stats.received(packet);
                    (*login, cnxn.phase) = (Some(packet.into()), CnxnPhase::Authenticating);
                    input.advance(4 + packet.len());
                }
                break;
            }
            let (xid, request) = request::parse(packet)?;
            let is_slow = matches!(
                request,
                ZkRequest::Read(ReadRequest::Node(op::GET_ALL_CHILDREN_NUMBER, _))
            );
            match request {
                ZkRequest::Write(shape, steps) => {
                    let mut bytes = packet.len();
                    let filled = open.filter(|filled| filled + packet.len() <= BATCH_BYTES);
                    if filled.is_some() {
                        cnxn.requester.join_request(steps, txns);
                    } else {
                        cnxn.requester.request(steps, txns);
                        bytes += identity_bytes(cnxn.requester.carried());
                    }
                    open = Some(filled.unwrap_or(0) + packet.len());
                    cnxn.largest_write = cnxn.largest_write.max(packet.len());
                    cnxn.wait(xid, PendingKind::Write(shape), bytes);
                }
                ZkRequest::Read(read) if cnxn.queue.is_empty() => {
                    ReadContext { view, id, cnxn, watches: &mut self.watches }.answer(xid, read);
                    cnxn.stats.answered(view.zxid(), cnxn.liveness.heard, Duration::ZERO);
                }
                ZkRequest::Read(read) => {
                    // Playback stops only between updates, and this must be answered there.
                    open = None;
                    let bytes = packet.len() + weight(&read, view.nodes(), cnxn.largest_write);
                    cnxn.wait(xid, PendingKind::Read(packet.into()), bytes);
                }
                ZkRequest::Close => {
                    txns.push(Txn::close_session(cnxn.attachment));
                    cnxn.wait(xid, PendingKind::Close, 0);
                    cnxn.phase = CnxnPhase::Closing;
                }
            }
            cnxn.stats.received(packet);
            input.advance(4 + packet.len());
            // It walks a subtree for a short reply, so the window would let thousands through.
            if is_slow {
                break;
            }
        }
        Ok(false)
    }
}

fn identity_bytes<'a>(ids: impl IntoIterator<Item = &'a Identity>) -> usize {
    ids.into_iter().map(|identity| size_of::<Identity>() + identity.id.len()).sum()
}
