//! Two name servers, as in HDFS: they elect a leader through a namespace, and it journals its edits
//! to a ledger. The leader is killed, or paused and woken, and the other has every acknowledged edit.

mod common;

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use milonga_objects::namespace::{Lifetime, Mode, Refusal, Session};
use milonga_objects::{Ledger, LedgerError, LedgerWriter, Namespace, Runtime};
use tokio::sync::oneshot;

use self::common::{Failure, ended, process};

const NAMESPACE: &str = "example/coordination";

struct Leader {
    files: BTreeSet<String>,
    journal: LedgerWriter,
    _session: Session,
}

impl Leader {
    /// Waits its turn, fences every earlier leader, and replays their journals.
    async fn elect(runtime: &Runtime) -> Result<Self, Failure> {
        let tree: Namespace = runtime.open(NAMESPACE).await?;
        let session = tree.session(Duration::from_secs(2)).await?;
        while let Err(error) = session.create("/leader", "", Mode::new(Lifetime::Ephemeral)).await {
            if error.refusal() != Some(Refusal::NodeExists) {
                return Err(error.into());
            }
            tree.wait_for(|nodes| nodes.children("/").all(|it| it != "leader").then_some(()))
                .await?;
        }

        let mut files = BTreeSet::new();
        for term in tree.children("/journals").await? {
            let ledger: Ledger = runtime.open(&format!("example/journals/{term}")).await?;
            ledger.recover().await?;
            let mut edits = ledger.read(..).await?;
            while let Some((_, file)) = edits.next().await? {
                files.insert(String::from_utf8(file)?);
            }
        }
        // Through the session, so that a deposed leader cannot list a journal that nobody fences.
        let term = session.create("/journals/", "", Mode::default().sequential()).await?;
        let ledger = Ledger::create(runtime, &format!("example{}", term.path)).await?;
        Ok(Self { files, journal: ledger.writer().await?, _session: session })
    }

    async fn create(&mut self, file: &str) -> Result<(), LedgerError> {
        self.journal.add(file).await?;
        self.files.insert(file.into());
        Ok(())
    }
}

async fn fail_over(servers: &str, wakes: bool) -> Result<(), Failure> {
    let ((stopping, stopped), (wake, woken)) = (oneshot::channel(), mpsc::channel::<()>());
    let first = process(servers, async move |runtime| {
        let mut leader = Leader::elect(&runtime).await?;
        for _ in 0..10 {
            leader.create(&format!("/file-{}", leader.files.len())).await?;
        }
        let _ = stopping.send(leader.files.clone());
        if wakes {
            let _ = woken.recv();
            assert!(matches!(leader.create("/stale").await, Err(LedgerError::Closed(_))));
        }
        Ok(())
    });
    let acknowledged = stopped.await?;
    let second = process(servers, async move |runtime| {
        let mut leader = Leader::elect(&runtime).await?;
        assert_eq!(leader.files, acknowledged);
        leader.create(&format!("/file-{}", leader.files.len())).await?;
        Ok(leader.files.len())
    });
    let files = ended(second).await?;
    drop(wake);
    ended(first).await?;
    println!("after a {}, there are {files} files", if wakes { "pause" } else { "kill" });
    assert_eq!(files, if wakes { 22 } else { 11 });
    Ok(())
}

pub(crate) async fn run(servers: &str) -> Result<(), Failure> {
    let runtime = Runtime::connect(servers).await?;
    let tree: Namespace = runtime.open(NAMESPACE).await?;
    tree.create("/journals", "", Mode::default()).await?;

    fail_over(servers, false).await?;
    fail_over(servers, true).await?;

    for term in tree.children("/journals").await? {
        runtime.delete(&format!("example/journals/{term}")).await?;
    }
    runtime.delete(NAMESPACE).await?;
    runtime.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    run(&common::servers()).await
}
