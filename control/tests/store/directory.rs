//! The directory store.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use milonga_control::{DirectoryStore, LayoutStore, StoreError};
use milonga_protocol::wire::ClusterId;
use tempfile::{TempDir, tempdir};

use crate::conformance::{Backend, suite};
use crate::{NAME, layout};

struct Directory(TempDir);

impl Directory {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn root(&self) -> PathBuf {
        self.0.path().join("not/made/yet")
    }

    fn slot(&self, epoch: u64) -> PathBuf {
        self.root().join(format!("{}/{epoch}.json", epoch / 1000))
    }
}

impl Backend for Directory {
    fn open(&self) -> Arc<dyn LayoutStore> {
        Arc::new(DirectoryStore::new(self.root(), ClusterId::named(NAME)))
    }

    fn tamper(&self, epoch: u64, edit: impl Fn(&str) -> String) {
        fs::write(self.slot(epoch), edit(&fs::read_to_string(self.slot(epoch)).unwrap())).unwrap();
    }

    fn slots(&self) -> usize {
        let folders = fs::read_dir(self.root()).unwrap();
        folders.map(|folder| fs::read_dir(folder.unwrap().path()).unwrap().count()).sum()
    }
}

suite!(Directory::new());

#[tokio::test]
async fn what_a_dead_proposer_left_is_passed_over() {
    let directory = Directory::new();
    let store = directory.open();
    store.propose(&layout(999, 0)).await.unwrap();
    fs::create_dir(directory.root().join("1")).unwrap();
    fs::write(directory.root().join("1/.tmp123456"), "half a lay").unwrap();
    assert_eq!(store.latest().await, Ok(Some(layout(999, 0).into())));
    assert_eq!(store.propose(&layout(1000, 0)).await, Ok(layout(1000, 0).into()));
}

#[tokio::test]
async fn a_pruned_slot_that_a_paused_proposer_has_named_again_is_not_its_win() {
    let directory = Directory::new();
    let store = directory.open();
    store.propose(&layout(5, 7)).await.unwrap();
    let late = fs::read(directory.slot(5)).unwrap();
    store.propose(&layout(21, 0)).await.unwrap();
    assert!(!directory.slot(5).exists());
    fs::write(directory.slot(5), late).unwrap();
    assert_eq!(directory.open().propose(&layout(5, 7)).await, Ok(layout(21, 0).into()));
    assert_eq!(directory.slots(), 1);
}

#[tokio::test]
async fn neither_winner_nor_loser_leaves_a_draft() {
    let directory = Directory::new();
    for base in [0, 1] {
        directory.open().propose(&layout(1, base)).await.unwrap();
    }
    assert_eq!(fs::read_dir(directory.root().join("0")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_lost_store_is_empty_and_can_be_written_again() {
    let directory = Directory::new();
    let store = directory.open();
    store.propose(&layout(1, 0)).await.unwrap();
    fs::remove_dir_all(directory.root()).unwrap();
    assert_eq!(store.latest().await, Ok(None));
    assert!(!directory.root().exists(), "reading made the directory");
    assert_eq!(store.propose(&layout(1, 5)).await, Ok(layout(1, 5).into()));
}

#[tokio::test]
async fn a_slot_of_another_cluster_or_epoch_is_refused() {
    let directory = Directory::new();
    directory.open().propose(&layout(1, 0)).await.unwrap();
    let other = DirectoryStore::new(directory.root(), ClusterId::named("other"));
    assert!(other.latest().await.unwrap_err().to_string().contains("another cluster"));

    fs::copy(directory.slot(1), directory.slot(2)).unwrap();
    let error = directory.open().latest().await.unwrap_err().to_string();
    assert!(error.contains("0/2.json") && error.contains("holds epoch 1"), "{error}");
}

#[tokio::test]
async fn a_directory_that_cannot_be_listed_is_not_an_empty_store() {
    let directory = Directory::new();
    fs::write(directory.0.path().join("not"), "a file").unwrap();
    assert!(matches!(directory.open().latest().await, Err(StoreError::Unavailable(_))));
}
