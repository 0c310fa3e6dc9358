//! The way in for `tests/fuzz`, which alone compiles this.

use std::time::Duration;

use milonga_objects::namespace::Identity;
use milonga_objects::namespace::server::{NamespaceView, Requester, Txn, TxnResult};
use milonga_objects::{Object, Place, encoding};

use crate::protocol::request::{ZkRequest, parse};

/// Parses a session's packets, applies its writes, and takes the namespace through a checkpoint.
pub fn converse(packets: &[&[u8]]) {
    let mut view = NamespaceView::default();
    let (create, _) = Txn::create_session(Duration::from_secs(1)).expect("it is in bounds");
    let opened = view.apply(create, Place::PENDING);
    let TxnResult::Attached(session, _) = opened else { panic!("a session is always opened") };
    let (mut requester, mut txns) =
        (Requester::new(Some(session), Identity::digest("user:secret")), Vec::new());
    for (_, request) in packets.iter().map_while(|packet| parse(packet).ok()) {
        if let ZkRequest::Write(_, steps) = request {
            requester.request(steps, &mut txns);
        }
    }
    for txn in txns {
        let _ = NamespaceView::keys(&txn);
        view.apply(txn, Place::PENDING);
    }
    let mut view: NamespaceView =
        encoding::decode(&encoding::encode(&view).expect("it saves")).expect("it loads");
    view.apply(Txn::close_session(session), Place::PENDING);
    assert_eq!(view.nodes().ephemerals(), 0);
}
