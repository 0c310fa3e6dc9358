//! What each release has stored, which every later one must open whole: a backup, and the drives
//! and layouts of a cluster. Each object is there twice: as records alone, and from a checkpoint.
//!
//! `scripts/store-samples` makes those of the format that is not released yet. Add what is new in
//! it to a module like [`format_2`] first.

mod blocks;
mod cluster;
mod format_2;
mod history;

use std::fs;
use std::path::{Path, PathBuf};

use milonga_client::{Client, Slot, StreamId};
use milonga_objects::{
    Columns, Config, Counter, Ledger, Locks, LogMap, Map, Namespace, Queue, Register, Runtime, Set,
};
use milonga_protocol::wire::FORMAT;

pub(crate) use self::cluster::{bring_up, start_stored, unpack_stored};
use crate::support::{Cli, bounded, one_thread, read_all, run, start};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const TWINS: [&str; 2] = ["played", "checkpointed"];

/// One of each kind.
struct Objects {
    map: Map<(String, i64), Option<f64>>,
    log_map: LogMap<u8, String>,
    set: Set<char>,
    register: Register<Vec<bool>>,
    counter: Counter,
    columns: Columns,
    ledger: Ledger,
    locks: Locks,
    queue: Queue<String>,
    namespace: Namespace,
}

impl Objects {
    async fn open(runtime: &Runtime, twin: &str) -> Outcome<Self> {
        let name = |kind| format!("{twin}-{kind}");
        Ok(Self {
            map: runtime.open(&name("map")).await?,
            log_map: runtime.open(&name("log-map")).await?,
            set: runtime.open(&name("set")).await?,
            register: runtime.open(&name("register")).await?,
            counter: runtime.open(&name("counter")).await?,
            columns: runtime.open(&name("columns")).await?,
            ledger: runtime.open(&name("ledger")).await?,
            locks: runtime.open(&name("locks")).await?,
            queue: runtime.open(&name("queue")).await?,
            namespace: runtime.open(&name("namespace")).await?,
        })
    }

    async fn assert_whole(&self) -> Outcome {
        let key = |name: &str, number| (name.to_owned(), number);
        let expected =
            [(key("a\0", -300), Some(0.5)), (key("b", 0), None), (key("c", 7), Some(2.0))];
        assert_eq!(self.map.range(..).await?, expected);
        assert_eq!(self.log_map.keys(.., 9).await?, [2]);
        assert_eq!(self.log_map.get(&2).await?.as_deref(), Some("two"));
        assert_eq!(self.set.scan(.., 9).await?, ['é']);
        assert_eq!(self.register.get().await?, Some(vec![true, false]));
        assert_eq!(self.counter.get().await?, 107);

        let columns = self.columns.get("row").await?.into_iter();
        let columns = Vec::from_iter(columns.map(|it| (it.name, it.value, it.timestamp)));
        assert_eq!(columns, [("kept".into(), b"2".to_vec(), 20)]);
        assert_eq!(self.columns.horizon().await?, Some(5));

        assert!(self.ledger.status().await?.is_closed);
        let mut entries = self.ledger.read(..).await?;
        for expected in [Some((0, b"first".to_vec())), Some((1, b"second".to_vec())), None] {
            assert_eq!(entries.next().await?, expected);
        }

        assert_eq!(self.locks.list().await?.len(), 1);
        let dead = self.queue.dead_letters(0, 9).await?.into_iter();
        let dead = Vec::from_iter(dead.map(|(info, body)| (info.group, body.ok())));
        assert_eq!(dead, [(Some("g".into()), Some("abandoned".into()))]);
        assert_eq!(
            (self.queue.status().await?.ready, self.queue.settings().await?.attempts),
            (1, 1)
        );

        assert_eq!(self.namespace.children("/n").await?, ["s0000000000"]);
        assert_eq!(self.namespace.children("/").await?, ["e", "empty", "moved", "n", "zookeeper"]);
        let (data, stat) = self.namespace.get("/n").await?;
        assert_eq!((data, stat.version), (vec![7; 2000], 1));
        Ok(())
    }
}

/// The path of a stored file.
pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/stored").join(name)
}

/// Checks all that [`history`] wrote, which is all that format 1 has.
pub(crate) async fn assert_whole(client: &Client) -> Outcome {
    assert_whole_as_of(1, client).await
}

async fn assert_whole_as_of(format: u16, client: &Client) -> Outcome {
    let plain = read_all(client.read_stream(StreamId::named("plain"), None)).await;
    let [(offset, payload)] = &plain[..] else { panic!("{plain:?}") };
    assert_eq!((offset.0, &payload[..]), (2, &b"kept"[..]));
    for (offset, slot) in [(0, Slot::Trimmed), (3, Slot::Junk), (4, Slot::Data("bare".into()))] {
        assert_eq!(client.read(milonga_client::Offset(offset)).await?, slot);
    }
    let runtime = Runtime::new(client.clone(), Config::default());
    let added = if format >= 2 { format_2::OBJECTS } else { 0 };
    assert_eq!(runtime.list().await?.len(), 10 * TWINS.len() + 4 + added);
    for (name, is_closed) in [("idle", false), ("owned", false), ("closed", true)] {
        assert_eq!(runtime.open::<Ledger>(name).await?.status().await?.is_closed, is_closed);
    }
    let renewed: LogMap<u8, String> = runtime.open("renewed").await?;
    assert_eq!(renewed.get(&0).await?.as_deref(), Some("old"));
    for twin in TWINS {
        Objects::open(&runtime, twin).await?.assert_whole().await?;
    }
    if format >= 2 {
        format_2::assert_whole(&runtime).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_of_each_format_restores_whole() {
    for format in 1..=FORMAT {
        let stored = path(&format!("format-{format}.backup"));
        let bytes = fs::read(&stored).unwrap();
        for (path, input) in [(&*stored, &[][..]), (Path::new("-"), &bytes)] {
            let (cluster, client) = start(one_thread()).await;
            let cli = Cli(cluster.cluster_file_path());
            run(cli.command("restore").arg(path), input).await.ok();
            bounded("the objects", Box::pin(assert_whole_as_of(format, &client))).await.unwrap();
            let first = client.read_log(None).next().await.unwrap().unwrap();
            assert_eq!(first.time.is_some(), format > 1);
            // It is read as the earlier backup, and only then found to be another cluster's.
            let later = run(cli.command("backup later --since").arg(path), input).await;
            later.fails(3, "from before a restore");
        }
    }
}
