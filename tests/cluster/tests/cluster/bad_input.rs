//! Peers that break the protocol, beside a client that must not notice.

use milonga_client::{Client, Error};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::limits::MAX_FRAME;
use milonga_protocol::wire::{Address, ClusterId, Request, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Site, bounded, noise};

async fn send(server: &Address, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(server.as_str()).await.unwrap();
    // The server may hang up before it has had them all.
    let _ = socket.write_all(bytes).await;
    socket
}

async fn assert_is_hung_up_on(mut socket: TcpStream, case: &str) {
    let mut answer = Vec::new();
    // A reset is as good as an end.
    let _ = bounded(case, socket.read_to_end(&mut answer)).await;
    assert!(answer.len() <= Greeting::LEN, "{case} got a reply");
}

#[tokio::test]
async fn a_peer_that_breaks_the_protocol_loses_only_its_own_connection() {
    let (site, [node, _]) = Site::with_nodes().await;
    let greeting = Greeting::new(ConnectionRole::Client, Some(site.file.id()));
    let (hello, mut request) = (greeting.encode(), Vec::new());
    frame::encode(1, &Request::Status, &mut request);
    let after = |greeting: Greeting| [&greeting.encode()[..], &request].concat();
    let framed = |len: usize, body: &[u8]| [&hello[..], &(len as u32).to_le_bytes(), body].concat();
    let refused = [
        ("garbage", noise(0, 1 << 16).to_vec()),
        ("another version", after(Greeting { oldest: 900, newest: 999, ..greeting })),
        ("another cluster", after(Greeting { cluster: Some(ClusterId::random()), ..greeting })),
        ("an empty frame", framed(0, &[])),
        ("a malformed frame", framed(64, &[0xff; 64])),
        ("an oversized frame", framed(MAX_FRAME + 1, &[])),
        ("the largest length", framed(u32::MAX as usize, &[])),
    ];
    let truncated = [hello[..9].to_vec(), framed(MAX_FRAME, &[0; 100])];

    let (ledger, before) = (site.ledger().await, site.cli.healthy().await);
    let abuse = async {
        let mut stalled = Vec::new();
        for server in [node, site.sequencer()] {
            for (case, bytes) in &refused {
                assert_is_hung_up_on(send(&server, bytes).await, case).await;
            }
            for bytes in &truncated {
                let mut socket = send(&server, bytes).await;
                socket.shutdown().await.unwrap();
                assert_is_hung_up_on(socket, "a truncated frame").await;
                stalled.push(send(&server, bytes).await);
            }
        }
        stalled
    };
    let _still_open = ledger.during(abuse).await;
    ledger.verify().await;
    assert_eq!(site.cli.healthy().await.epoch, before.epoch);
}

#[tokio::test]
async fn a_client_of_another_cluster_is_told_so() {
    let (site, [node, _]) = Site::with_nodes().await;
    for server in [node, site.sequencer()] {
        let config = milonga_client::Config::new(server.as_str()).cluster_name("another");
        let refusal = Client::connect_with(config).await.unwrap_err();
        assert!(matches!(&refusal, Error::Incompatible(why) if why.contains("another cluster")));
    }
}
