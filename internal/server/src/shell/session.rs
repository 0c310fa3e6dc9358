//! One connection's role, rights, budget and traffic.

use std::collections::VecDeque;
use std::time::Instant;

use crate::reactor::ConnectionId;
use milonga_protocol::wire::frame::CallId;
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::limits::{MAX_LAYOUT, MAX_MESSAGE, MAX_PAGE_BYTES};
use milonga_protocol::wire::{Need, Request, Rights, Scan, Traffic, UnitOp, Wait};

use crate::shell::Caller;
use crate::shell::clients::ClientRecord;
use crate::shell::limits::{ALLOWANCE, BUDGET, MAX_UNSENT, TAIL_ALLOWANCE, WAITING_BUDGET};
use crate::shell::meter::RequestKind;

/// What any request in progress costs, beyond its entry and its reply.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub(crate) struct ClientSession {
    /// None until the handshake.
    pub(crate) role: Option<ConnectionRole>,
    /// None until some are granted.
    pub(crate) rights: Option<Rights>,
    pub(crate) traffic: Traffic,
    /// Boxed, since no ordinary request touches it.
    pub(crate) record: Box<ClientRecord>,
    charged: usize,
    /// The allowances of the long polls.
    waiting: usize,
    /// Requests whose replies outgrew their allowance, each with the bytes that it needs.
    deferred: VecDeque<(Caller, Request, usize)>,
    /// The part of `charged` that is for those, and so is not yet in use.
    deferred_charge: usize,
}

impl ClientSession {
    pub(crate) fn new(rights: Option<Rights>, record: ClientRecord) -> Self {
        Self { rights, record: Box::new(record), ..Self::default() }
    }

    /// Whether another request can be admitted.
    pub(crate) fn has_room(&self, unsent: usize) -> bool {
        self.deferred.is_empty() && unsent < MAX_UNSENT && self.charged + unsent < BUDGET
    }

    /// Charges for a request until [`ClientSession::release`].
    pub(crate) fn admit(
        &mut self,
        core: usize,
        connection: ConnectionId,
        id: CallId,
        since: Instant,
        request: &mut Request,
    ) -> Caller {
        let mut caller = Caller {
            core,
            connection,
            id,
            allowance: if let Request::Tail { .. } = request { TAIL_ALLOWANCE } else { ALLOWANCE },
            charge: 0,
            kind: RequestKind::Wait,
            tokens: if let Request::Tokens { count, .. } = request { *count } else { 0 },
            since,
        };
        match request.wait_mut().filter(|wait| **wait != Wait::NONE) {
            Some(_) if self.waiting + caller.allowance <= WAITING_BUDGET => {
                self.waiting += caller.allowance;
                return caller;
            }
            Some(wait) => *wait = Wait::NONE,
            None => {}
        }
        caller.kind = RequestKind::of(request);
        caller.charge = OVERHEAD + cost(request);
        self.charged += caller.charge;
        caller
    }

    pub(crate) fn release(&mut self, caller: &Caller) {
        match caller.charge {
            0 => self.waiting -= caller.allowance,
            charge => self.charged -= charge,
        }
    }

    /// What it is charged for requests that a handler has.
    pub(crate) fn in_progress(&self) -> usize {
        self.charged - self.deferred_charge
    }

    pub(crate) fn defer(&mut self, caller: Caller, request: Request, bytes: usize) {
        self.deferred_charge += caller.charge;
        self.deferred.push_back((caller, request, bytes));
    }

    /// The oldest deferred request, with the allowance that it asked for, once there is room.
    pub(crate) fn readmit(&mut self, unsent: usize) -> Option<(Caller, Request)> {
        if self.in_progress() + unsent >= BUDGET {
            return None;
        }
        let (caller, request, bytes) = self.deferred.pop_front()?;
        self.deferred_charge -= caller.charge;
        self.release(&caller);
        self.charged += OVERHEAD + bytes;
        Some((Caller { allowance: bytes, charge: OVERHEAD + bytes, ..caller }, request))
    }
}

/// The bytes to set aside for a scan's page. Its lists of ranges are seldom long, and are left to
/// [`MAX_UNSENT`].
pub fn scan_cost(scan: &Scan) -> usize {
    ALLOWANCE + scan.bytes.min(MAX_PAGE_BYTES) as usize
}

/// An upper bound on the bytes that a request holds and that its reply will take.
fn cost(request: &Request) -> usize {
    match request {
        Request::Tokens { streams, .. } => streams.len() * 64,
        Request::RequestFill(_) | Request::EpochAge(_) | Request::Introduce(_) => 0,
        Request::Space(_) => 2 * Need::MAX_HOLDERS,
        Request::Tail { .. } | Request::Unit { op: UnitOp::Confirm | UnitOp::Trim { .. }, .. } => 0,
        Request::Unit { op: UnitOp::Write(write), .. } => {
            write.batch.table.len() + write.batch.body.len() + size_of_val(&*write.backpointers)
        }
        Request::Unit { op: UnitOp::Scan(scan), .. } => scan_cost(scan),
        Request::Layout { .. }
        | Request::Unit { op: UnitOp::Read { .. } | UnitOp::Verify(_), .. } => ALLOWANCE,
        Request::Unit { op: UnitOp::Measure { .. }, .. } => 0,
        Request::Unit { op: UnitOp::Name(_) | UnitOp::Names(_), .. } => MAX_MESSAGE,
        _ => MAX_LAYOUT,
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::{EpochId, Offset, limits::MAX_WAIT};

    use super::*;

    #[test]
    fn a_connection_can_follow_16_384_streams_and_each_answer_makes_room_for_another() {
        let follow = |session: &mut ClientSession| {
            let (epoch, from, wait) = (EpochId::default(), Offset(0), MAX_WAIT.into());
            let mut request = Request::Tail { epoch, stream: None, from, wait };
            let caller = session.admit(0, ConnectionId(1), 0, Instant::now(), &mut request);
            (request.wait_mut().copied() == Some(wait)).then_some(caller)
        };
        let mut session = ClientSession::default();
        let waiting = Vec::from_iter(std::iter::from_fn(|| follow(&mut session)));
        assert_eq!(waiting.len(), 16_384);
        session.release(&waiting[0]);
        assert!(follow(&mut session).is_some() && follow(&mut session).is_none());
    }

    #[test]
    fn replies_that_pile_up_stop_a_connection_long_before_its_budget_does() {
        let session = ClientSession::default();
        assert!(session.has_room(MAX_UNSENT - 1));
        assert!(!session.has_room(MAX_UNSENT));
    }
}
