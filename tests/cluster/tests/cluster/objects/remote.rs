//! Reads of an object that another runtime hosts, over TCP.

use milonga_objects::limits::{MAX_RECORD, MAX_REMOTE_READ};
use milonga_objects::{Counter, Error, Handle, Map, Object, Place, Server};
use milonga_protocol::wire::handshake::Greeting;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{World, assert_fails, in_a_world};
use crate::support::{eventually, noise};

in_a_world!(
    a_remote_read_is_judged_with_or_without_its_host,
    a_reader_finds_whichever_host_still_offers,
    a_read_over_the_limit_fails_and_a_smaller_one_works,
    bad_input_closes_only_its_own_connection,
);

async fn offer(world: &World) -> Result<(Map<u8, u8>, Server), Error> {
    let host = world.runtime().await;
    let (map, server): (Map<u8, u8>, _) =
        (host.open("m").await?, host.listen("127.0.0.1:0").await?);
    server.offer(map.handle()).await?;
    Ok((map, server))
}

async fn a_remote_read_is_judged_with_or_without_its_host(world: &mut World) -> Result<(), Error> {
    let ((hosted, server), runtime) = (offer(world).await?, world.runtime().await);
    let remote: Map<u8, u8> = runtime.open_remote("m").await?;
    let out: Counter = runtime.open("out").await?;
    let begin = async |key| {
        let mut tx = runtime.begin();
        remote.get_in(&mut tx, &key).await?;
        out.add_in(&mut tx, key.into()).map(|()| tx)
    };
    let stale = [begin(1).await?, begin(1).await?];
    let fresh = [begin(10).await?, begin(100).await?];
    hosted.put(&1, &7).await?;
    assert_eq!(remote.get(&1).await?, Some(7));

    let mut host = Some((hosted, server));
    for (stale, fresh) in stale.into_iter().zip(fresh) {
        assert_fails!(stale.commit().await, Error::Conflict);
        fresh.commit().await?;
        if let Some((hosted, _server)) = host.take() {
            hosted.handle().runtime().close().await;
        }
    }
    assert_eq!(out.get().await?, 110);
    Ok(())
}

async fn a_reader_finds_whichever_host_still_offers(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let remote: Map<u8, u8> = runtime.open_remote("m").await?;
    remote.put(&1, &7).await?;
    assert_fails!(remote.get(&1).await, Error::NotOffered { .. }, "there is none");
    assert_fails!(remote.get_stale(&1), Error::NotHosted(_));
    assert_fails!(remote.remove(&1).await, Error::NotHosted(_));

    let (older, newer) = (offer(world).await?.1, offer(world).await?.1);
    assert_eq!(remote.get(&1).await?, Some(7));
    assert_fails!(runtime.listen(older.address()).await, Error::Listen(_));
    assert_fails!(runtime.listen("no port").await, Error::Listen(_));
    newer.close().await?;
    assert_eq!(remote.get(&1).await?, Some(7));

    runtime.delete("m").await?;
    assert_fails!(remote.get(&1).await, Error::Deleted(_));
    assert_fails!(remote.put(&1, &8).await, Error::Deleted(_));
    Ok(())
}

/// A view of any size, from a small update.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Blanks(String);

impl Object for Blanks {
    const KIND: &str = "blanks";
    type Update = usize;
    type Output = ();

    fn apply(&mut self, count: usize, _: Place) {
        self.0 = " ".repeat(count);
    }
}

async fn a_read_over_the_limit_fails_and_a_smaller_one_works(
    world: &mut World,
) -> Result<(), Error> {
    let host = world.runtime().await;
    let server = host.listen("127.0.0.1:0").await?;
    server.offer(&host.open::<Handle<Blanks>>("b").await?).await?;
    let remote: Handle<Blanks> = world.runtime().await.open_remote("b").await?;
    remote.write(MAX_REMOTE_READ).await?;
    assert_fails!(remote.read(|_| ()).await, Error::NotOffered { .. }, "read fewer keys");
    remote.write(MAX_REMOTE_READ - 16).await?;
    // A host that takes seconds is passed over, as this one may be on a busy machine.
    let size = eventually(async || remote.read(|blanks| blanks.0.len()).await).await;
    assert_eq!(size, MAX_REMOTE_READ - 16);
    Ok(())
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

async fn bad_input_closes_only_its_own_connection(world: &mut World) -> Result<(), Error> {
    let (hosted, server) = offer(world).await?;
    hosted.put(&1, &7).await?;
    let remote: Map<u8, u8> = world.runtime().await.open_remote("m").await?;
    let over_the_limit = (2 * MAX_REMOTE_READ as u32).to_le_bytes().to_vec();
    for (greets, input) in [
        (false, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec()),
        (false, noise(0, 4096).to_vec()),
        (true, frame(b"")),
        (true, frame(&[0xff; 64])),
        (true, frame(&vec![0; MAX_RECORD + 4096])),
        (true, over_the_limit),
        (true, u32::MAX.to_le_bytes().to_vec()),
    ] {
        let (mut socket, mut greeting) =
            (TcpStream::connect(server.address()).await.unwrap(), [0; Greeting::LEN]);
        socket.read_exact(&mut greeting).await.unwrap();
        let greeting = if greets { &greeting[..] } else { &[] };
        // The server may close it before all is sent, and then it is reset.
        let _ = socket.write_all(&[greeting, &input].concat()).await;
        assert_eq!(socket.read(&mut [0]).await.unwrap_or(0), 0);
        assert_eq!(remote.get(&1).await?, Some(7));
    }
    Ok(())
}
