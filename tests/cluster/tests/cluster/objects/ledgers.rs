//! What scripts rely on in `milonga ledger`.

use std::process::Stdio;

use milonga_objects::Error;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{World, in_a_world, tail};

in_a_world!(a_ledger_is_written_read_closed_and_deleted, a_recovery_fences_a_running_command);

async fn a_ledger_is_written_read_closed_and_deleted(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.feed("ledger append edits", "x").await.fails(1, "no object named");
    cli.run("ledger create edits").await.ok();
    cli.run("ledger create edits").await.fails(3, "exists already");
    let first = milonga_objects::Offset(tail(cli).await);
    assert_eq!(cli.feed("ledger append edits --lines", "a\r\n\nc").await.ok(), "0\n1\n2\n");
    assert_eq!(cli.feed("ledger append edits --json", b"\xff").await.json(), json!({ "entry": 3 }));

    assert_eq!(cli.run("ledger read edits --to 2").await.ok(), "a\n\nc\n");
    let last = cli.run("ledger read edits --from 3 --json").await.json();
    assert_eq!(last, json!({ "entry": 3, "base64": "/w==" }));
    cli.run("ledger read edits --from 2 --to 1").await.fails(2, "below --from");
    cli.run("counter add hits 1").await.ok();
    assert_eq!(cli.run("ledger list").await.ok(), "edits\topen\t4\t3\n");

    assert_eq!(cli.run("ledger close edits").await.ok(), "4\n");
    cli.feed("ledger append edits", "x").await.fails(3, "has been closed");
    cli.run("ledger delete hits").await.fails(3, "is a counter");
    cli.run("ledger delete edits").await.ok();
    cli.run("ledger read edits").await.fails(1, "no object named");
    assert!(world.is_trimmed(first.next()).await);
    Ok(())
}

async fn a_recovery_fences_a_running_command(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.run("ledger create edits").await.ok();
    let mut command = cli.command("ledger append edits --lines");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut writer = command.kill_on_drop(true).spawn().unwrap();
    let mut input = writer.stdin.take().unwrap();
    let mut numbers = BufReader::new(writer.stdout.take().unwrap()).lines();
    input.write_all(b"kept\n").await.unwrap();
    assert_eq!(numbers.next_line().await.unwrap().unwrap(), "0");

    cli.feed("ledger append edits", "x").await.fails(3, "has a writer");
    cli.run("ledger close edits").await.fails(3, "has a writer");
    let (followed, recovered) =
        tokio::join!(cli.run("ledger read edits --follow"), cli.run("ledger recover edits"));
    assert_eq!((followed.ok(), recovered.ok()), ("kept\n".into(), "1\n".into()));

    input.write_all(b"late\n").await.unwrap();
    let fenced = writer.wait_with_output().await.unwrap();
    assert_eq!(fenced.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&fenced.stderr).contains("line 2 was not appended"));
    assert_eq!(cli.run("ledger list").await.ok(), "edits\tclosed\t1\t4\n");
    Ok(())
}
