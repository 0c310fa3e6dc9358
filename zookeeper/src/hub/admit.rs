//! Taking a connection's requests.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use milonga_objects::lease::Moment;
use milonga_objects::namespace::record::{Batch, Update, wall_clock};
use milonga_objects::namespace::{Identity, Refusal, View, overgrown_step};

use super::link::{End, Link, Phase, Turn};
use super::reads::{Reading, weight};
use super::{Hub, LinkId};
use crate::limits::{MAX_IDENTITY_BYTES, MAX_PACKET};
use crate::protocol::request::{self, Read, Request};
use crate::protocol::{Code, Reader, op, reply};

/// Writes that follow one another share an update, until it has this many bytes.
const BATCH_BYTES: usize = 60 << 10;
/// The first stored format in which the namespace holds a connection's digests.
const HOLDS_DIGESTS: u16 = 2;

/// What passes between a connection's socket and the hub.
#[derive(Default)]
pub(crate) struct Buffers {
    pub(crate) input: BytesMut,
    /// The hub refills it only when it is empty.
    pub(crate) output: Vec<u8>,
    /// What must go to the log, in order, before the next exchange.
    pub(crate) updates: Vec<Update>,
}

/// The length of the packet that `input` starts with, its own four bytes included, if it says yet.
pub(crate) fn packet_length(input: &[u8], limit: usize) -> Result<Option<usize>, End> {
    let Ok(length) = Reader(input).int() else { return Ok(None) };
    let length = usize::try_from(length).ok().filter(|length| *length <= limit);
    Ok(Some(4 + length.ok_or(End::Over("the size of a packet"))?))
}

impl Hub {
    /// Takes the stored format that the cluster has enabled, which never falls.
    pub(crate) fn set_format(&mut self, format: u16) {
        self.holds_digests = format >= HOLDS_DIGESTS;
    }

    /// Takes the requests that the link has room for, and hands over what is to be sent. Says
    /// whether it wants more input.
    pub(crate) fn exchange(
        &mut self,
        id: LinkId,
        view: &View,
        buffers: &mut Buffers,
    ) -> Result<bool, End> {
        if view.zxid() != self.zxid {
            return Err(End::Restarted);
        }
        self.hand_over(id, buffers)?;
        let link = &mut self.links[id];
        if self.is_stopping && link.phase == Phase::Serving && link.queue.is_empty() {
            link.phase = Phase::Draining(End::Stopping);
        }
        let wants_input = !self.is_stopping && self.admit(id, view, buffers)?;
        self.hand_over(id, buffers)?;
        Ok(wants_input)
    }

    fn hand_over(&mut self, id: LinkId, Buffers { output, .. }: &mut Buffers) -> Result<(), End> {
        let link = &mut self.links[id];
        if output.is_empty() {
            std::mem::swap(output, &mut link.outbox);
        }
        match &link.phase {
            Phase::Ended(why) => Err(why.clone()),
            Phase::Draining(why) if output.is_empty() => Err(why.clone()),
            _ => Ok(()),
        }
    }

    fn admit(&mut self, id: LinkId, view: &View, buffers: &mut Buffers) -> Result<bool, End> {
        let (Buffers { input, updates, .. }, link) = (buffers, &mut self.links[id]);
        // The bytes of the last update, while it can take more writes.
        let mut open = None;
        let mut now = None;
        while link.takes_requests() {
            let length = packet_length(input, MAX_PACKET)?;
            let Some(packet) = length.and_then(|length| input.get(4..length)) else {
                return Ok(true);
            };
            link.liveness.heard = *now.get_or_insert_with(Moment::now);
            if !link.liveness.is_covered() {
                self.renew_now.notify_one();
                break;
            }
            let (xid, mut request) = request::parse(packet)?;
            let is_slow =
                matches!(request, Request::Read(Read::Node(op::GET_ALL_CHILDREN_NUMBER, _)));
            if !self.holds_digests
                && let Request::Write(_, steps) = &request
                && overgrown_step(steps, &link.ids).is_some()
            {
                // The refusal must follow the replies before it.
                if !link.queue.is_empty() {
                    break;
                }
                tracing::warn!(
                    "a multi of {} is refused, since its `auth` ACLs would store too much; \
                     `milonga cluster upgrade` lifts this limit",
                    link.peer
                );
                request = Request::Read(Read::Refuse(Refusal::InvalidAcl.into()));
            }
            match request {
                Request::Write(form, steps) => {
                    let mut bytes = packet.len();
                    let filled = open.filter(|filled| filled + packet.len() <= BATCH_BYTES);
                    match (filled, updates.last_mut()) {
                        (Some(_), Some(Update::Batch(batch))) => batch.requests.push(steps),
                        _ => {
                            if self.holds_digests {
                                updates.extend(link.identify());
                            }
                            let (by, ids) = (Some(link.attachment), link.unrecorded_ids());
                            bytes += identity_bytes(&ids);
                            let (time, requests) = (wall_clock(), vec![steps]);
                            updates.push(Update::Batch(Batch { by, ids, time, requests }));
                        }
                    }
                    open = Some(filled.unwrap_or(0) + packet.len());
                    link.largest_write = link.largest_write.max(packet.len());
                    link.wait(xid, Turn::Write(form), bytes);
                }
                Request::Read(read) if link.queue.is_empty() => {
                    Reading { view, id, link, watches: &mut self.watches }.answer(xid, read);
                    self.traffic.answered(Duration::ZERO);
                }
                Request::Read(read) => {
                    // Playback stops only between updates, and this must be answered there.
                    open = None;
                    let bytes = packet.len() + weight(&read, view.nodes(), link.largest_write);
                    link.wait(xid, Turn::Read(packet.into()), bytes);
                }
                // It must not lend its rights to the reads before it.
                Request::Auth(..) if !link.queue.is_empty() => break,
                Request::Auth(scheme, credentials) => {
                    let result =
                        authenticate(link, &scheme, &credentials, self.superuser.as_deref());
                    reply::reply(&mut link.outbox, xid, 0, |_| result);
                    self.traffic.answered(Duration::ZERO);
                }
                Request::Close => {
                    updates.push(Update::Close(link.attachment));
                    link.wait(xid, Turn::Close, 0);
                    link.phase = Phase::Closing;
                }
            }
            self.traffic.received += 1;
            input.advance(4 + packet.len());
            // It walks a subtree for a short reply, so the window would let thousands through.
            if is_slow {
                break;
            }
        }
        Ok(false)
    }
}

fn identity_bytes(ids: &[Identity]) -> usize {
    ids.iter().map(|identity| size_of::<Identity>() + identity.id.len()).sum()
}

fn authenticate(
    link: &mut Link,
    scheme: &str,
    credentials: &str,
    superuser: Option<&str>,
) -> Result<(), Code> {
    let identity = match scheme {
        "ip" => return Ok(()),
        "digest" => Some(Identity::digest(credentials)),
        _ => None,
    };
    if identity.as_ref().is_some_and(|identity| link.ids.contains(identity)) {
        return Ok(());
    }
    let held = identity_bytes(&link.ids);
    let Some(identity) = identity.filter(|it| held + it.id.len() <= MAX_IDENTITY_BYTES) else {
        link.phase = Phase::Draining(End::AuthFailed);
        return Err(Code::AUTH_FAILED);
    };
    if superuser == Some(&identity.id) {
        link.ids.push(Identity::superuser());
    }
    link.ids.push(identity);
    Ok(())
}
