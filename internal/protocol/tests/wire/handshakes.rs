use milonga_protocol::wire::ClusterId;
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting, HandshakeError};
use proptest::prelude::*;

use crate::strategies::seeded;

fn greeting() -> impl Strategy<Value = Greeting> {
    let role = prop_oneof![
        Just(ConnectionRole::Server),
        Just(ConnectionRole::Client),
        Just(ConnectionRole::Control),
        Just(ConnectionRole::Peer)
    ];
    let cluster = proptest::option::of((1..3u8).prop_map(|n| ClusterId::from_bytes([n; 16])));
    (role, 0..4u16, 0..4u16, cluster).prop_map(|(role, oldest, newest, cluster)| Greeting {
        role,
        oldest,
        newest,
        cluster,
    })
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_greeting_decodes_once_it_is_whole(greeting in greeting(), cut in 0..Greeting::LEN) {
        let bytes = greeting.encode();
        prop_assert_eq!(Greeting::decode(&bytes[..cut]), Ok(None));
        prop_assert_eq!(Greeting::decode(&bytes), Ok(Some(greeting)));
    }

    #[test]
    fn both_ends_reach_the_same_verdict(ours in greeting(), theirs in greeting()) {
        let verdict = |a: &Greeting, b| a.agree(b).map_err(|error| std::mem::discriminant(&error));
        prop_assert_eq!(verdict(&ours, &theirs), verdict(&theirs, &ours));
    }
}

#[test]
fn another_protocol_is_refused_at_its_first_byte() {
    assert_eq!(Greeting::decode(b"G"), Err(HandshakeError::NotMilonga));
    let mut unknown_role = Greeting::new(ConnectionRole::Client, None).encode();
    unknown_role[7] = 4;
    assert_eq!(Greeting::decode(&unknown_role), Err(HandshakeError::NotMilonga));
}

#[test]
fn a_server_and_a_client_of_its_cluster_take_their_newest_common_version() {
    let cluster = Some(ClusterId::named("ours"));
    let server = Greeting { role: ConnectionRole::Server, oldest: 2, newest: 4, cluster };
    let client = |oldest, newest, cluster| Greeting {
        role: ConnectionRole::Client,
        oldest,
        newest,
        cluster,
    };
    assert_eq!(server.agree(&client(1, 3, cluster)), Ok(3));
    assert_eq!(server.agree(&client(4, 9, None)), Ok(4));
    let too_new = HandshakeError::Version { oldest: 5, newest: 9 };
    assert_eq!(server.agree(&client(5, 9, cluster)), Err(too_new));
    let stranger = client(2, 4, Some(ClusterId::named("theirs")));
    assert_eq!(server.agree(&stranger), Err(HandshakeError::OtherCluster));
    assert_eq!(server.agree(&server), Err(HandshakeError::NotMilonga));
}

#[test]
fn a_peer_of_protocol_1_is_told_which_version_it_needs() {
    let ours = Greeting::new(ConnectionRole::Server, None);
    let theirs = b"milonga\x01\x01\0\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let theirs = Greeting::decode(theirs).unwrap().unwrap();
    assert_eq!(theirs.agree(&ours), Err(HandshakeError::Version { oldest: 2, newest: 2 }));
    assert_eq!(
        ours.agree(&theirs).unwrap_err().to_string(),
        "the peer speaks protocol versions 1 to 1 and this build speaks 2 to 2; upgrade the older \
         of the two"
    );
}

#[test]
fn a_peer_talks_only_to_a_peer_of_its_cluster_that_knows_its_version() {
    let peer = Greeting::new(ConnectionRole::Peer, Some(ClusterId::named("ours")));
    assert_eq!(peer.agree(&Greeting { oldest: 1, newest: 900, ..peer }), Ok(peer.newest));
    let too_new = HandshakeError::Version { oldest: 900, newest: 900 };
    assert_eq!(peer.agree(&Greeting { oldest: 900, newest: 900, ..peer }), Err(too_new));
    let stranger = Greeting::new(ConnectionRole::Peer, Some(ClusterId::named("theirs")));
    assert_eq!(peer.agree(&stranger), Err(HandshakeError::OtherCluster));
    for role in [ConnectionRole::Server, ConnectionRole::Client, ConnectionRole::Control] {
        assert_eq!(peer.agree(&Greeting { role, ..peer }), Err(HandshakeError::NotMilonga));
    }
}
