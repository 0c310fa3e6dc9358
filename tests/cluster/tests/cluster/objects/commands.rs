//! What scripts rely on in `milonga counter`, `map` and `object`.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Stdio;

use futures_util::future::join_all;
use milonga_objects::limits::MAX_RECORD;
use milonga_objects::{Error, LogMap, Map, Offset, Register, Set};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{World, in_a_world, tail};
use crate::support::{Cli, Process, noise, run};

in_a_world!(
    racing_additions_each_print_their_own_sum,
    a_value_comes_back_byte_for_byte,
    what_is_missing_is_status_1_and_is_not_created,
    a_map_is_read_as_it_was_at_an_offset,
    part_of_a_map_is_listed,
    a_watch_marks_transactions_and_resumes,
    a_commit_is_settled_by_its_id,
    commands_and_programs_read_each_others_maps,
    one_of_several_racing_moves_gets_the_key,
    every_built_in_kind_has_its_history_managed,
    short_lived_commands_leave_checkpoints,
    commands_ask_a_host_and_do_without_one,
);

/// Runs a command that writes, and gives the offset.
async fn write(cli: &Cli, arguments: &str) -> Offset {
    Offset(cli.run(&format!("{arguments} --json")).await.json()["offset"].as_u64().unwrap())
}

async fn racing_additions_each_print_their_own_sum(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    let added = join_all((0..6).map(|_| cli.run("counter add hits 1"))).await;
    let mut sums: Vec<_> = added.iter().map(|ran| ran.ok()).collect();
    sums.sort();
    assert_eq!(sums.concat(), "1\n2\n3\n4\n5\n6\n");

    let offset = tail(cli).await;
    let subtracted = cli.run("counter add hits -10 --json").await.json();
    assert_eq!(subtracted, json!({ "offset": offset, "value": -4 }));
    assert_eq!(cli.run("counter get hits").await.ok(), "-4\n");

    for _ in 0..3 {
        cli.run("counter add wide 9223372036854775807").await.ok();
    }
    assert_eq!(cli.run("counter get wide --json").await.ok(), "{\"value\":27670116110564327421}\n");

    // An addition whose sum cannot be printed must not look as if it could be repeated.
    let mut unprintable = cli.command("counter add hits 4");
    unprintable.stdout(File::create("/dev/full").unwrap()).stderr(Stdio::null());
    assert_eq!(unprintable.status().await.unwrap().code(), Some(4));
    assert_eq!(cli.run("counter get hits").await.ok(), "0\n");

    cli.run("counter add hits 1.5").await.fails(2, "'1.5'");
    cli.run("map get hits k").await.fails(3, "is a counter, and was opened as a map");
    Ok(())
}

async fn a_value_comes_back_byte_for_byte(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    assert_eq!(cli.run("map put m plain C:\\new").await.ok(), "");
    cli.run("map put m -1 -2").await.ok();
    cli.feed("map put m empty -", "").await.ok();
    cli.feed("map put m binary -", b"\xff\0").await.ok();
    run(cli.command("map put m").args(["a\tb", "-"]), "é\n".as_bytes()).await.ok();

    assert_eq!(cli.run("map get m plain").await.ok(), "C:\\new\n");
    assert_eq!(cli.run("map get m binary --raw").await.stdout, b"\xff\0");
    assert_eq!(
        cli.run("map get m binary --json").await.json(),
        json!({ "key": "binary", "base64": "/wA=" })
    );
    assert_eq!(
        cli.run("map list m").await.ok(),
        "-1\t-2\n\"a\\tb\"\t\"é\\n\"\nbinary\t\"\\xff\\x00\"\nempty\t\nplain\tC:\\new\n"
    );
    let listed = cli.run("map list m --json").await.ok();
    assert_eq!(listed.lines().nth(1), Some(r#"{"base64":"w6kK","key":"a\tb","text":"é\n"}"#));

    let large = noise(0, MAX_RECORD - 100);
    cli.feed("map put m large -", &large).await.ok();
    for size in [MAX_RECORD - 1, MAX_RECORD + 1] {
        cli.feed("map put m large -", vec![0; size]).await.fails(3, "over the limit");
    }
    assert!(cli.run("map get m large --raw").await.stdout == large);
    Ok(())
}

async fn what_is_missing_is_status_1_and_is_not_created(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    for command in [
        "counter get x",
        "map get x k",
        "map get x k --at 0",
        "map list x",
        "map watch x",
        "map delete x k",
        "map move x y k",
        "object delete x",
        "object checkpoint x",
        "object history x all",
    ] {
        assert_eq!(cli.run(command).await.fails(1, "no object named \"x\""), "");
    }
    assert_eq!((cli.run("object list").await.ok(), tail(cli).await), (String::new(), 0));

    cli.run("map put x k v").await.ok();
    assert_eq!(cli.run("map delete x k").await.ok(), "");
    for command in ["map get x k", "map delete x k", "map move x y k"] {
        assert_eq!(cli.run(command).await.fails(1, "has no key \"k\""), "");
    }
    assert_eq!(cli.run("map list x").await.ok(), "");
    assert_eq!(cli.run("object list").await.ok(), "x\tmap\n");
    run(cli.command("counter add").args(["", "1"]), b"").await.fails(2, "cannot name an object");

    cli.run("object delete x").await.ok();
    assert_eq!(cli.run("counter add x 5").await.ok(), "5\n");
    Ok(())
}

async fn a_map_is_read_as_it_was_at_an_offset(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    let first = write(cli, "map put m k old").await;
    let between = tail(cli).await;
    let second = write(cli, "map put m k new").await;
    write(cli, "map delete m k").await;

    cli.run("map get m k --at 0").await.fails(1, "no object");
    cli.run(&format!("map get m k --at {first}")).await.fails(1, "has no key");
    assert_eq!(cli.run(&format!("map get m k --at {between}")).await.ok(), "old\n");
    assert_eq!(cli.run(&format!("map list m --at {}", second.next())).await.ok(), "k\tnew\n");
    assert_eq!(cli.run(&format!("map list m --at {}", tail(cli).await)).await.ok(), "");
    cli.run("map list m --at 1000").await.fails(3, "has not been reached");

    cli.run("object history m 0").await.ok();
    cli.run("object checkpoint m").await.ok();
    cli.run(&format!("map get m k --at {between}")).await.fails(1, "has forgotten");
    Ok(())
}

async fn part_of_a_map_is_listed(world: &mut World) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    let map: Map<String, u8> = runtime.open("m").await?;
    for (key, value) in ["a", "b/1", "b/2", "b/3", "c"].into_iter().zip(0..) {
        map.put(key, &value).await?;
    }
    for (options, expected) in [
        ("--prefix b/", "b/1\t1\nb/2\t2\nb/3\t3\n"),
        ("--prefix b/ --reverse --limit 2", "b/3\t3\nb/2\t2\n"),
        ("--reverse --limit 1", "c\t4\n"),
        ("--prefix d", ""),
        ("--limit 0", ""),
    ] {
        assert_eq!(cli.run(&format!("map list m {options}")).await.ok(), expected);
    }
    runtime.open::<Map<u8, u8>>("numbers").await?;
    cli.run("map list numbers --prefix 1").await.fails(3, "have the type u8");
    Ok(())
}

async fn a_watch_marks_transactions_and_resumes(world: &mut World) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    let map: Map<String, String> = runtime.open("m").await?;
    let first = map.put("a", "1").await?;
    let watch =
        |options: String| Process::spawn(&mut cli.command(&format!("map watch m {options}")));
    let (after_first, mut lines) = (first.next(), watch(format!("--from {first}")));
    assert_eq!(lines.line().await.unwrap(), format!("{after_first}\tend\tput\ta\t1"));

    let mut tx = runtime.begin();
    map.delete_in(&mut tx, "a")?;
    map.put_in(&mut tx, "b", "\t")?;
    let (second, third) = (tx.commit().await?.unwrap(), map.clear().await?);
    for expected in [
        format!("{after_first}\tmore\tdelete\ta"),
        format!("{}\tend\tput\tb\t\"\\t\"", second.next()),
        format!("{}\tend\tclear", third.next()),
    ] {
        assert_eq!(lines.line().await.unwrap(), expected);
    }

    let line = watch(format!("--from {after_first} --prefix a --json")).line().await.unwrap();
    let resume = second.next().to_string();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&line).unwrap(),
        json!({ "change": "delete", "key": "a", "offset": second, "resume": resume, "end": true })
    );
    cli.run("map watch m --from soon").await.fails(2, "not a position");
    cli.run("object history m 0").await.ok();
    cli.run("object checkpoint m").await.ok();
    cli.run(&format!("map watch m --from {first}")).await.fails(1, "has forgotten");
    Ok(())
}

async fn a_commit_is_settled_by_its_id(world: &mut World) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    let (map, mut tx): (Map<u8, u8>, _) = (runtime.open("m").await?, runtime.begin());
    map.get_in(&mut tx, &1).await?;
    map.put_in(&mut tx, &1, &1)?;
    let applied = world.runtime().await.open_remote::<Map<u8, u8>>("m").await?.put(&1, &2).await?;
    assert_eq!(tx.commit().await, Err(Error::Conflict));
    let aborted = tail(cli).await - 1;

    assert_eq!(cli.run(&format!("object settle {applied}.0")).await.ok(), format!("{applied}\n"));
    let settled = cli.run(&format!("object settle {aborted}.0 --json")).await;
    assert_eq!(settled.fails(1, "never will be"), "{\"offset\":null}\n");
    cli.run(&format!("object settle {applied}.7")).await.fails(4, "names no commit");
    cli.run("object settle 12").await.fails(2, "not the id of a commit");
    Ok(())
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Host {
    load: f32,
    ports: BTreeMap<u16, Option<bool>>,
}

async fn commands_and_programs_read_each_others_maps(world: &mut World) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    cli.run("map put text k é").await.ok();
    let text: Map<String, String> = runtime.open("text").await?;
    assert_eq!(text.range(..).await?, [("k".into(), "é".into())]);

    // Several pages, of keys that no string names.
    let numbers: Map<(Option<u128>, i32), u32> = runtime.open("numbers").await?;
    let mut transaction = runtime.begin();
    for number in 0..1000 {
        numbers.put_in(&mut transaction, &(Some(u128::MAX), number - 500), &(number as u32))?;
    }
    transaction.commit().await?;
    let line = |number| format!("[\"{}\",{}]\t{number}\n", u128::MAX, number - 500);
    assert!(cli.run("map list numbers").await.ok() == (0..1000).map(line).collect::<String>());

    let host = Host { load: 0.5, ports: [(80, Some(true)), (81, None)].into() };
    runtime.open::<Map<String, Host>>("hosts").await?.put("h", &host).await?;
    cli.run("map move hosts retired h").await.ok();
    assert_eq!(runtime.open::<Map<String, Host>>("retired").await?.get("h").await?, Some(host));
    let shown = json!({ "load": 0.5, "ports": { "80": true, "81": null } });
    assert_eq!(cli.run("map list retired").await.ok(), format!("h\t{shown}\n"));
    assert_eq!(cli.run("map get retired h --json").await.json()["json"], shown);
    Ok(())
}

async fn one_of_several_racing_moves_gets_the_key(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.run("map put from k v").await.ok();
    write(cli, "map move from from k").await;
    let race = async |to| cli.run(&format!("map move from to-{to} k --json")).await;
    let moves = join_all((0..5).map(race)).await;

    let winner = moves.iter().position(|ran| !ran.stdout.is_empty()).unwrap();
    let offset = moves[winner].json()["offset"].as_u64().unwrap();
    for (to, ran) in moves.iter().enumerate().filter(|(to, _)| *to != winner) {
        ran.fails(1, "has no key");
        cli.run(&format!("map get to-{to} k")).await.fails(1, "");
    }
    for (at, from, to) in [(offset, "k\tv\n", ""), (offset + 1, "", "k\tv\n")] {
        assert_eq!(cli.run(&format!("map list from --at {at}")).await.ok(), from);
        assert_eq!(cli.run(&format!("map list to-{winner} --at {at}")).await.ok(), to);
    }
    Ok(())
}

async fn every_built_in_kind_has_its_history_managed(world: &mut World) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    cli.run("counter add a 1").await.ok();
    cli.run("map put b k v").await.ok();
    runtime.open::<Register<u8>>("c").await?.set(&1).await?;
    runtime.open::<Set<u8>>("d").await?.insert(&1).await?;
    runtime.open::<LogMap<u8, u8>>("e").await?.put(&1, &1).await?;
    let listed = cli.run("object list").await.ok();
    assert_eq!(listed, "a\tcounter\nb\tmap\nc\tregister\nd\tset\ne\tlog map\n");
    let listed = cli.run("object list --json").await.ok();
    let first: serde_json::Value = serde_json::from_str(listed.lines().next().unwrap()).unwrap();
    let fields = ["name", "kind", "created", "entries", "first", "last"].map(|name| &first[name]);
    assert_eq!(json!(fields), json!(["a", "counter", 0, 1, 1, 1]));
    let line = format!("a\tcounter\t{}\n", first["bytes"]);
    assert!(first["bytes"] != 0 && cli.run("object list --bytes").await.ok().starts_with(&line));

    assert_eq!(cli.run("object history a").await.ok(), "8MiB\n");
    for (name, setting) in [("a", "all"), ("b", "1h"), ("c", "4KiB"), ("d", "0B"), ("e", "5m")] {
        cli.run(&format!("object history {name} {setting}")).await.ok();
        cli.run(&format!("object checkpoint {name}")).await.ok();
        assert_eq!(cli.run(&format!("object history {name}")).await.ok().trim(), setting);
    }
    let shown = cli.run("object history c --json").await.json();
    assert_eq!(shown, json!({ "history": "4KiB", "bytes": 4096 }));
    cli.run("object history a lots").await.fails(2, "write a size");
    Ok(())
}

async fn short_lived_commands_leave_checkpoints(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    let first = write(cli, "map put m first kept").await;
    cli.run("object history m 0").await.ok();
    assert!(!world.is_trimmed(first).await);
    for round in 0..3 {
        cli.feed("map put m k -", noise(round, 30 << 10)).await.ok();
    }
    assert!(world.is_trimmed(first).await);

    // A command that only reads leaves one too, after a writer that hosts nothing.
    let remote: Map<String, String> = world.runtime().await.open_remote("m").await?;
    let unhosted = remote.put("k", &"x".repeat(100 << 10)).await?;
    assert_eq!(cli.run("map get m first").await.ok(), "kept\n");
    assert!(world.is_trimmed(unhosted).await);
    Ok(())
}

async fn commands_ask_a_host_and_do_without_one(world: &mut World) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    let large: Map<String, String> = runtime.open("large").await?;
    let mut transaction = runtime.begin();
    for number in 0..10_001 {
        large.put_in(&mut transaction, &format!("k{number:05}"), "v")?;
    }
    transaction.commit().await?;
    let unique: Map<String, String> = runtime.open("unique").await?;
    unique.indexed().unique_index("value", |value: &String| [value.clone()]).await?;
    cli.run("columns put wide row a=1 --timestamp 7").await.ok();
    let offered = async || runtime.open_offered::<Map<String, String>>("large").await;
    assert!(matches!(offered().await, Err(Error::NotOffered { .. })));

    let use_all = async || {
        cli.run("map put large new 1").await.ok();
        assert_eq!(cli.run("map get large new").await.ok(), "1\n");
        assert_eq!(cli.run("map list large --reverse --limit 2").await.ok(), "new\t1\nk10000\tv\n");
        cli.run("map delete large new").await.ok();
        cli.run("map delete large new").await.fails(1, "no key");
        assert_eq!(cli.run("map list large --prefix k0999").await.ok().lines().count(), 10);
        assert_eq!(cli.run("map list large").await.ok().lines().count(), 10_001);
        cli.run("map put unique k v").await.fails(3, "is unique");
        assert_eq!(cli.run("columns get wide row").await.ok(), "a\t1\t7\n");
    };
    let start = async || {
        let arguments = "object host large unique wide --listen 127.0.0.1:0";
        let mut host = Process::spawn(&mut cli.command(arguments));
        assert!(host.line().await.unwrap().starts_with("ready at 127.0.0.1:"));
        host
    };
    cli.run("object host large absent --listen 127.0.0.1:0").await.fails(1, "absent");
    let host = start().await;
    assert_eq!(offered().await?.get("k00007").await?.as_deref(), Some("v"));
    use_all().await;
    host.signal(Signal::SIGTERM);
    assert!(host.wait().await.success());
    assert!(matches!(offered().await, Err(Error::NotOffered { .. })), "the offer is withdrawn");

    // One that is killed leaves its offer.
    drop(start().await);
    use_all().await;
    Ok(())
}
