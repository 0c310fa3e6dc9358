//! Transfers between accounts, each counted in a second object by the same transaction.

use std::time::Duration;

use milonga_local::Endpoint;
use milonga_objects::{Config, Counter, Map, Runtime};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const ACCOUNTS: u32 = 1000;
const PAUSE: Duration = Duration::from_millis(2);
/// Small, so that checkpoints and trims meet the faults too.
const CHECKPOINT_BYTES: u64 = 256 << 10;

struct Books {
    runtime: Runtime,
    balances: Map<u32, i64>,
    transfers: Counter,
}

impl Books {
    async fn open(endpoint: &Endpoint) -> Result<Self> {
        let runtime = Runtime::new(
            endpoint.client().await?,
            Config::default().checkpoint_after(CHECKPOINT_BYTES),
        );
        let (balances, transfers) =
            (runtime.open("balances").await?, runtime.open("transfers").await?);
        Ok(Self { runtime, balances, transfers })
    }
}

pub(super) struct Bank {
    endpoint: Endpoint,
    books: Books,
    done: u64,
    failed: u64,
    /// Those of the failed that may have committed.
    unknown: u64,
}

impl Bank {
    pub(super) async fn open(endpoint: Endpoint) -> Result<Self> {
        Ok(Self { books: Books::open(&endpoint).await?, endpoint, done: 0, failed: 0, unknown: 0 })
    }

    pub(super) async fn trade(&mut self, time: Duration) -> Result<()> {
        let (Books { runtime, balances, transfers }, end) = (&self.books, Instant::now() + time);
        while Instant::now() < end {
            let moves = [-1, 1].map(|amount| (fastrand::u32(..ACCOUNTS), amount));
            let transfer = runtime.transact(async |tx| {
                for (account, amount) in moves {
                    let balance = balances.get_in(tx, &account).await?.unwrap_or(0);
                    balances.put_in(tx, &account, &(balance + amount))?;
                }
                transfers.add_in(tx, 1)
            });
            match transfer.await {
                Ok(()) => self.done += 1,
                Err(error) => {
                    self.failed += 1;
                    self.unknown +=
                        u64::from(matches!(error, milonga_objects::Error::OutcomeUnknown(_)));
                }
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    /// Checks the books as a new process finds them.
    pub(super) async fn audit(&self) -> Result<()> {
        let Books { runtime, balances, transfers } = Books::open(&self.endpoint).await?;
        let total: i64 = balances.range(..).await?.into_iter().map(|(_, balance)| balance).sum();
        let (counted, done) = (transfers.get().await?, i128::from(self.done));
        runtime.close().await;
        if total == 0 && (done..=done + i128::from(self.unknown)).contains(&counted) {
            return Ok(());
        }
        Err(Error::Violation(format!(
            "after {done} transfers, {counted} are counted and the balances add up to {total}"
        )))
    }

    /// Gives the transfers that were done, and those that failed.
    pub(super) async fn close(self) -> (u64, u64) {
        self.books.runtime.close().await;
        (self.done, self.failed)
    }
}
