//! The replies of ZooKeeper 3.9.4 that the differential test cannot take from an older one.
//!
//! With `MILONGA_ZK_CLASSPATH`, that ZooKeeper must give them too.

use milonga_objects::namespace::{Grant, Identity, Refusal, Rights};
use milonga_zookeeper::protocol::{Put, op};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::calls::{Calls, PERSISTENT, event};
use super::{Server, Site};
use crate::support::bounded;

const CREATED: i32 = 1;
const CONTAINER: i32 = 4;

#[tokio::test]
async fn a_gateway_has_zookeepers_later_fixes() {
    let site = Site::start().await;
    let mut servers = vec![site.gateway("").await];
    if std::env::var_os("MILONGA_ZK_CLASSPATH").is_some() {
        servers.push(Server::zookeeper().await);
    }
    for server in &servers {
        exists_neither_shows_nor_watches_a_closed_node(server).await;
        a_create_in_a_multi_has_a_stat_if_it_would_alone(server).await;
        a_session_is_granted_in_the_form_that_was_asked(server).await;
    }
}

async fn exists_neither_shows_nor_watches_a_closed_node(server: &Server) {
    let mut client = server.client().await;
    let all_but_read = [Grant { rights: Rights(30), to: Identity::anyone() }];
    client.send(op::CREATE, |out| out.text("/closed").buffer(None).acl(&all_but_read).int(0));
    client.ok().await;
    for (path, why) in [("/closed", Refusal::NoAuth), ("/closed/open", Refusal::NoNode)] {
        assert_eq!(client.read(op::EXISTS, path, true).reply().await.code, why.into());
    }
    client.create("/closed/open", b"", PERSISTENT);
    assert_eq!(event(&client.reply().await), (CREATED, "/closed/open".into()));
    client.ok().await;
    client.read(op::EXISTS, "/closed/open", false).ok().await;

    client.send(op::SET_ACL, |out| out.text("/closed").acl(&Grant::open()).int(-1));
    client.ok().await;
    let set = client.send(op::SET_DATA, |out| out.text("/closed").buffer(None).int(-1));
    assert_eq!(client.reply().await.xid, set);
}

async fn a_create_in_a_multi_has_a_stat_if_it_would_alone(server: &Server) {
    let mut client = server.client().await;
    let steps = [
        ("/a", op::CREATE, PERSISTENT, op::CREATE),
        ("/b", op::CREATE2, PERSISTENT, op::CREATE2),
        ("/c", op::CREATE_CONTAINER, CONTAINER, op::CREATE2),
        ("/d", op::CREATE, CONTAINER, op::CREATE2),
        ("/e", op::CREATE_CONTAINER, PERSISTENT, op::CREATE2),
    ];
    client.send(op::MULTI, |out| {
        for (path, code, flags, _) in steps {
            out.int(code)
                .flag(false)
                .int(-1)
                .text(path)
                .buffer(None)
                .acl(&Grant::open())
                .int(flags);
        }
        out.int(-1).flag(true).int(-1)
    });
    let (reply, mut expected) = (client.ok().await, Vec::new());
    for (path, _, _, code) in steps {
        expected.int(code).flag(false).int(0).text(path);
        if code == op::CREATE2 {
            expected.extend(client.read(op::EXISTS, path, false).ok().await);
        }
    }
    assert_eq!(&reply, expected.int(-1).flag(true).int(-1));
}

async fn a_session_is_granted_in_the_form_that_was_asked(server: &Server) {
    // A new session, and one that has expired.
    for session in [0, 1 << 20] {
        for (read_only_flag, length) in [(&[][..], 36), (&[0], 37), (&[1], 37)] {
            let mut request = Vec::new();
            request.packet(|out| {
                out.int(0).long(0).int(10_000).long(session).buffer(Some(&[0; 16]));
                out.extend(read_only_flag);
            });
            let mut socket = TcpStream::connect(&server.address).await.unwrap();
            socket.write_all(&request).await.unwrap();
            let answer = bounded("an answer", socket.read_u32()).await.unwrap();
            assert_eq!(answer, length, "session {session}, flag {read_only_flag:?}");
        }
    }
}
