//! `milonga log streams`.

use milonga_client::{Client, Offset, StreamId};
use milonga_objects::{Config, Runtime, Streams};
use serde_json::json;

use super::World;
use crate::support::{eventually, run};

#[tokio::test]
async fn the_largest_comes_first_with_the_fields_that_scripts_read() {
    let world = World::start().await;
    let (cli, unnamed) = (&world.cli, StreamId::named("never told"));
    assert_eq!(cli.run("log streams").await.ok(), "");
    cli.feed("log append --stream small --stream large", "ab").await.ok();
    cli.feed("log append --lines --stream large", "cde\nf").await.ok();
    world.append(&[unnamed], 1, 4).await;
    world.append(&[], 1, 100).await;
    cli.run("counter add c 1").await.ok();
    cli.run("log retain --stream large --size 1GiB").await.ok();
    cli.run("log consumer reset --stream large billing --from 1").await.fails(0, "a new consumer");
    cli.run("log retain --stream empty --for 7d").await.ok();

    let tail = world.client.check().await.unwrap();
    let listed = world.listed("").await;
    assert_eq!(
        listed[0],
        json!({
            "name": "large", "id": StreamId::named("large").to_string(),
            "entries": 3, "bytes": 6, "first": 0, "last": 2,
            "retention": { "seconds": null, "bytes": 1 << 30 },
            "consumers": [{ "name": "billing", "position": 0, "lag": 2 }],
        })
    );
    let rest = listed[1..].iter().map(|it| json!([it["name"], it["last"], it["retention"]]));
    let week = json!({ "seconds": 604_800.0, "bytes": null });
    assert_eq!(
        json!(Vec::from_iter(rest)),
        json!([[null, 3, null], ["small", 0, null], ["empty", null, week]])
    );
    assert_eq!(world.listed("--all").await[0]["id"], StreamId::NONE.to_string());
    assert_eq!(
        cli.run("log streams").await.fails(0, "entries on no stream hold 100 B"),
        format!(
            "\
BYTES  ENTRIES  FIRST  LAST  RETENTION  NAME
  6 B        3      0     2  1GiB       large
                                          consumer billing: position 0, lag 2
  4 B        1      3     3  forever    ({unnamed})
  2 B        1      0     0  forever    small
  0 B        0      -     -  7days      empty
"
        )
    );

    let reader = Client::connect_with(world.cluster.endpoint().config().read_only()).await.unwrap();
    let streams = Streams::new(&Runtime::new(reader, Config::default()));
    assert_eq!(streams.list().await, world.streams.list().await);
    assert_eq!(world.client.check().await, Ok(tail));
}

#[tokio::test]
async fn a_name_stays_text_and_the_keeper_appends_nothing() {
    let world = World::start().await;
    let (cli, name) = (&world.cli, "red\u{1b}[31m\nline");
    run(cli.command("log append --stream").arg(name), b"one").await.ok();
    run(cli.command("log append --stream").arg("long".repeat(100)), b"").await.ok();
    let names = Vec::from_iter(world.listed("").await.into_iter().map(|it| it["name"].clone()));
    assert_eq!(json!(names), json!([name, null]));
    assert!(cli.run("log streams").await.ok().contains(r#" "red\x1b[31m\nline""#));

    let holders = eventually(async || {
        let holders = world.client.space_holders().await.unwrap();
        if holders.contains("red") { Ok(holders) } else { Err(holders) }
    });
    assert!(holders.await.starts_with(r#"the stream "red\u{1b}[31m\nline" (3 B)"#));
    assert_eq!(world.client.check().await, Ok(Offset(2)));
}
