//! What requests store, in the log and in the view.

use std::time::Duration;

use milonga_objects::lease::Moment;
use milonga_objects::namespace::server::{Requester, Txn, TxnResult};
use milonga_objects::namespace::{Grant, Identity, Mode, Op, Rights};
use milonga_objects::{Object, Place, encoding};

use super::*;
use crate::auth::Gate;
use crate::limits::{SizeLimits, USUAL_REQUEST};
use crate::protocol::{Code, JuteReader, Put, op};

const MOST_GROWTH: usize = 5;
const DIGESTS: usize = 150;

/// One connection, whose updates are played at once.
struct Rig {
    processor: RequestProcessor,
    view: NamespaceView,
    id: CnxnId,
    /// The bytes of its requests, and of their updates.
    sent: usize,
    logged: usize,
}

impl Rig {
    fn new() -> Self {
        let (mut processor, mut view, timeout) =
            (RequestProcessor::default(), NamespaceView::default(), Duration::from_secs(3600));
        let opened = view.apply(Txn::create_session(timeout).unwrap().0, Place::PENDING);
        let TxnResult::Attached(attachment, _) = opened else { panic!("{opened:?}") };
        processor.restart(&view);
        let (peer, limits) = (([127, 0, 0, 1], 0).into(), SizeLimits::new(USUAL_REQUEST));
        let cnxn = ServerCnxn::new(peer, attachment, timeout, Moment::now(), limits);
        Self { id: processor.join(&view, cnxn).unwrap(), processor, view, sent: 0, logged: 0 }
    }

    fn call(&mut self, code: i32, body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Code {
        let mut packet = Vec::new();
        packet.packet(|out| _ = body(out.int(1).int(code)));
        self.sent += packet.len();
        let mut buffers = Buffers { input: packet[..].into(), ..Buffers::default() };
        self.processor.exchange(self.id, &self.view, &mut buffers).unwrap();
        for update in buffers.txns.drain(..) {
            self.logged += encoding::encode(&update).unwrap().len();
            let output = self.view.apply(update, Place::PENDING);
            self.processor.played(&self.view, &output);
        }
        self.processor.exchange(self.id, &self.view, &mut buffers).unwrap();
        Code(JuteReader(&buffers.output[16..]).int().unwrap())
    }

    fn log_in(&mut self, user: usize) {
        let credentials = format!("{user}:secret");
        let mut packet = Vec::new();
        packet.packet(|out| _ = out.int(1).int(op::AUTH).int(0).text("digest").text(&credentials));
        self.sent += packet.len();
        self.processor.cnxns[self.id].authorize(&[Identity::digest(&credentials)], Gate::default());
    }

    /// A multi of sequential creates, each with an `auth` ACL unlike the others'.
    fn create(&mut self, count: i32) -> Code {
        self.call(op::MULTI, |out| {
            for number in 0..count {
                let acl = [Grant { rights: Rights(number << 5 | 31), to: Identity::creator() }];
                out.int(op::CREATE).flag(false).int(-1).text("/").buffer(None).acl(&acl).int(3);
            }
            out.int(-1).flag(true).int(-1)
        })
    }

    fn held(&self) -> usize {
        encoding::encode(&self.view).unwrap().len()
    }

    /// Runs `requests`, and sees that they store no more than a small multiple of their size.
    fn assert_bounded(&mut self, requests: impl FnOnce(&mut Self)) {
        let before = self.held();
        (self.sent, self.logged) = (0, 0);
        requests(self);
        let (sent, logged, held) = (self.sent, self.logged, self.held().saturating_sub(before));
        assert!(
            logged.max(held) <= MOST_GROWTH * sent,
            "{sent} sent, {logged} logged, {held} held"
        );
    }
}

#[test]
fn requests_store_a_small_multiple_of_their_size_however_many_identities_they_have() {
    let mut rig = Rig::new();
    for user in 0..DIGESTS {
        rig.assert_bounded(|rig| {
            rig.log_in(user);
            assert_eq!(rig.create(1), Code::OK);
        });
    }
    rig.assert_bounded(|rig| assert_eq!(rig.create(500), Code::OK));
    rig.assert_bounded(|rig| {
        let acl = [Grant { rights: Rights::ALL, to: Identity::creator() }];
        assert_eq!(rig.call(op::SET_ACL, |out| out.text("/").acl(&acl).int(-1)), Code::OK);
    });
    rig.assert_bounded(|rig| {
        let set = rig.call(op::SET_DATA, |out| out.text("/0000000000").buffer(None).int(-1));
        assert_eq!(set, Code::OK);
    });
    assert_eq!(rig.view.nodes().ephemerals(), DIGESTS + 500);
}

#[test]
fn a_client_with_no_session_has_auth_spelt_out_and_can_store_too_much() {
    let (mut rig, mut alone) = (Rig::new(), Requester::new(None, Identity::digest("0:secret")));
    let creates = |count| {
        let acl = vec![Grant { rights: Rights::ALL, to: Identity::creator() }];
        vec![
            Op::Create { path: "/alone".into(), data: None, mode: Mode::default().acl(acl) };
            count
        ]
    };
    assert!(!alone.would_store_too_much(&creates(500)));
    (1..DIGESTS).for_each(|user| alone.add_identity(Identity::digest(&format!("{user}:secret"))));
    assert!(alone.would_store_too_much(&creates(500)) && !alone.would_store_too_much(&creates(1)));

    (0..DIGESTS).for_each(|user| rig.log_in(user));
    assert_eq!(rig.create(1), Code::OK);
    let mut txns = Vec::new();
    alone.request(creates(1), &mut txns);
    txns.into_iter().for_each(|txn| _ = rig.view.apply(txn, Place::PENDING));
    let acl = |path| rig.view.nodes().get(path).unwrap().acl.grants();
    assert_eq!(acl("/alone").len(), DIGESTS);
    assert_eq!(acl("/alone"), acl("/0000000000"));
}
