//! `milonga clients`.

use milonga_local::ClusterOptions;
use milonga_protocol::wire::{Introduction, ProcessId, Request};
use serde_json::Value;

use crate::support::{Cli, eight_threads, eventually, noise, start};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_program_is_one_row_with_its_load_and_its_certificate() {
    let (cluster, client) = start(ClusterOptions { secure: true, ..eight_threads() }).await;
    let (cli, endpoint) = (Cli(cluster.cluster_file_path()), cluster.endpoint());
    let rows = async |arguments| {
        let lines = cli.run(arguments).await.ok();
        Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };
    let odd = endpoint.dialer().peer(endpoint.servers[0].clone());
    let program = "odd\n\x1b[2J".to_owned();
    let said = Introduction { process: ProcessId::random(), pid: 1, program: program.clone() };
    odd.call(Request::Introduce(said)).await.unwrap();

    let load = async {
        loop {
            client.append(noise(0, 100)).await.unwrap();
        }
    };
    let busy = eventually(async || match rows("clients --json").await {
        rows if rows[0]["rates"]["appends_per_s"].as_f64() > Some(0.0) => Ok(rows),
        rows => Err(rows),
    });
    let listed = tokio::select! { rows = busy => rows, never = load => never };
    let [this, other] = &listed[..] else { panic!("{listed:#?}") };
    assert_eq!((&this["pid"], &other["program"]), (&std::process::id().into(), &program.into()));
    assert_eq!(this["hosts"][0], "127.0.0.1");
    // One to the sequencer, and one to each node.
    assert!(this["connections"].as_u64() >= Some(3), "{this}");
    let [tokens, bytes] = ["tokens", "bytes_in"].map(|it| this["total"][it].as_u64().unwrap());
    // Each entry is sent twice, but the servers answer at slightly different moments.
    assert!(bytes > 100 * tokens, "{this}");

    let certificate = &this["certificate"];
    let [role, serial] = ["role", "serial"].map(|it| certificate[it].as_str().unwrap());
    assert_eq!(certificate["name"], format!("Milonga {role}"));
    let issued = cli.run("certs list --authority certs/authority").await.ok();
    assert!(issued.lines().any(|line| line.contains(serial) && line.contains(role)), "{issued}");

    let text = cli.run("clients --all").await.ok();
    for wanted in [r#""odd\n\x1b[2J" "#, "milonga sequencer (server)", serial] {
        assert!(text.contains(wanted), "{wanted} is not in\n{text}");
    }
    assert!(!text.contains("milonga clients"), "{text}");
}
