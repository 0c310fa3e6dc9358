//! Clients that send nonsense, too much, or never read.

use super::four_letters;
use milonga_zookeeper::protocol::{Code, Put, op};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::calls::{Calls, PERSISTENT, first};
use super::requests::Requests;
use super::{Server, Site};
use crate::support::{bounded, noise, one_thread};

const MIB: usize = 1 << 20;

type Body = fn(&mut Vec<u8>) -> &mut Vec<u8>;

async fn figure(server: &Server, name: &str) -> usize {
    let figures = four_letters(&server.address, "mntr").await.unwrap();
    figures.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

fn peak_bytes(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[tokio::test]
async fn a_bad_packet_closes_its_own_connection_alone() {
    let site = Site::start().await;
    let gateway = site.gateway("").await;
    let mut bystander = gateway.client().await;
    bystander.create("/big", &noise(0, MIB - 100), PERSISTENT).ok().await;

    for greeting in
        [&b"\xff\xff\xff\xff"[..], b"\0\0\0\0", b"\0\0\0\x03abc", b"GET / HTTP/1.1\r\n\r\n"]
    {
        let mut socket = TcpStream::connect(&gateway.address).await.unwrap();
        socket.write_all(greeting).await.unwrap();
        assert!(bounded("the end", socket.read_u8()).await.is_err(), "{greeting:?}");
    }
    let bodies: [(i32, Body); 6] = [
        (op::GET_DATA, |out| out),
        (op::GET_DATA, |out| out.int(-2).flag(false)),
        (op::SET_DATA, |out| out.text("/big").int(i32::MAX)),
        (op::SET_ACL, |out| out.text("/big").int(i32::MAX)),
        (op::MULTI, |out| out.int(op::MULTI).flag(false).int(-1).text("/big")),
        (op::SET_DATA, |out| out.text("/big").buffer(Some(&vec![0; 2 * MIB])).int(-1)),
    ];
    for (code, body) in bodies {
        let mut client = gateway.client().await;
        client.send(code, body);
        assert!(bounded("the end", client.receive()).await.is_err(), "operation {code}");
        // Its session is not harmed.
        gateway.attach(client.session).await.unwrap();
    }

    let mut requests = Requests {
        random: fastrand::Rng::with_seed(1),
        top: "/fuzz".into(),
        create2_in_multi: true,
    };
    let (mut client, mut closed) = (gateway.client().await, 0);
    for _ in 0..1000 {
        let (code, mut body) = requests.next(true);
        let at = requests.random.usize(..=body.len());
        match body.get_mut(at) {
            Some(byte) if requests.random.u8(..8) > 0 => *byte = requests.random.u8(..),
            _ => body.truncate(at),
        }
        client.send(code, |out| (out.extend(body), out).1);
        if bounded("a reply or the end", client.receive()).await.is_err() {
            (client, closed) = (gateway.client().await, closed + 1);
        }
    }
    assert!((100..900).contains(&closed), "{closed} were malformed");

    // `reconfig` is only refused.
    bystander.send(16, |out| out);
    assert_eq!(bystander.reply().await.code, Code::UNIMPLEMENTED);
    assert_eq!(first(&bystander.read(op::GET_DATA, "/big", false).ok().await), noise(0, MIB - 100));
}

#[tokio::test]
async fn a_client_that_never_reads_holds_bounded_memory() {
    let site = Site::start().await;
    let gateway = site.gateway("").await;
    let (mut other, data) = (gateway.client().await, noise(0, MIB / 2));
    other.create("/big", &data, PERSISTENT).ok().await;
    let before = peak_bytes(&gateway);

    // Half a gigabyte of replies each: at once, behind writes, and in one reply.
    let mut deaf = [gateway.client().await, gateway.client().await, gateway.client().await];
    for _ in 0..1000 {
        deaf[0].read(op::GET_DATA, "/big", false);
        deaf[1].sync().read(op::GET_DATA, "/big", false);
    }
    deaf[2].send(op::MULTI_READ, |out| {
        let read =
            |out, _| Vec::int(out, op::GET_DATA).flag(false).int(-1).text("/big").flag(false);
        (0..1000).fold(out, read).int(-1).flag(true).int(-1)
    });
    for client in &mut deaf {
        client.flush().await.unwrap();
    }
    assert!(bounded("the end", deaf[2].receive()).await.is_err());

    // Those that are only slow lose nothing.
    for _ in 0..100 {
        other.sync().ok().await;
    }
    for _ in 0..1000 {
        assert_eq!(first(&deaf[0].ok().await).len(), data.len());
    }
    let growth = peak_bytes(&gateway) - before;
    assert!(growth < 128 * MIB, "the gateway grew by {growth} bytes");
}

#[tokio::test]
async fn a_watcher_that_never_reads_is_dropped() {
    let mut options = one_thread();
    options.shape.drive_size = 256 << 20;
    let site = Site::start_with(options).await;
    let gateway = site.gateway("").await;
    let (mut writer, mut deaf) = (gateway.client().await, gateway.client().await);
    deaf.send(op::ADD_WATCH, |out| out.text("/").int(1));
    deaf.ok().await;
    let path = format!("/{}", "p".repeat(MIB / 4));
    writer.create(&path, b"", PERSISTENT).ok().await;
    let mut writes = 0;
    while figure(&gateway, "zk_watch_count").await == 1 {
        assert!(writes < 400, "it is still held");
        writer.set(&path, b"").ok().await;
        writes += 1;
    }
    assert!(writes > 128, "it was dropped after only {writes} events");
}
