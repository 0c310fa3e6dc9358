//! The way in for `tests/fuzz`, which alone compiles this.

use std::time::Duration;

use milonga_objects::namespace::View;
use milonga_objects::namespace::record::{Batch, Output, Update};
use milonga_objects::{Object, Place, encoding};

use crate::protocol::request::{Request, parse};

/// Parses a session's packets, applies its writes, and takes the namespace through a checkpoint.
pub fn converse(packets: &[&[u8]]) {
    let mut view = View::default();
    let opened = view.apply(Update::Open([0; 16], Duration::from_secs(1)), Place::PENDING);
    let Output::Attached(session, _) = opened else { panic!("a session is always opened") };
    view.apply(Update::Identify(session, vec!["user:hash".into()]), Place::PENDING);
    for (_, request) in packets.iter().map_while(|packet| parse(packet).ok()) {
        if let Request::Write(_, steps) = request {
            let batch =
                Batch { by: Some(session), ids: Vec::new(), time: 0, requests: vec![steps] };
            let _ = View::keys(&Update::Batch(batch.clone()));
            view.apply(Update::Batch(batch), Place::PENDING);
        }
    }
    let mut view: View =
        encoding::decode(&encoding::encode(&view).expect("it saves")).expect("it loads");
    view.apply(Update::Close(session), Place::PENDING);
    assert_eq!(view.nodes().ephemerals(), 0);
}
