//! What a client shares with its producers and readers, from `connect` until `close`.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use milonga_objects::client::{Client, StreamId};
use milonga_objects::{Config, Runtime};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::args::Streams;
use crate::failure::Failure;
use crate::lock;

/// A name is advisory, so an append that is done waits no longer than this to tell it.
const NAMING_TIMEOUT: Duration = Duration::from_secs(1);
/// Past this many, names are told again.
const MAX_NAMED: usize = 1 << 16;

pub(crate) struct Session {
    open: Mutex<Option<Open>>,
    config: Config,
    named: Mutex<HashSet<StreamId>>,
    closed: CancellationToken,
}

struct Open {
    log: Client,
    /// None until it is needed, so that a user of the log alone follows no directory.
    objects: Option<Runtime>,
}

impl Session {
    pub(crate) fn new(log: Client, config: Config) -> Self {
        let open = Mutex::new(Some(Open { log, objects: None }));
        Self { open, config, named: Mutex::default(), closed: CancellationToken::new() }
    }

    pub(crate) fn log(&self) -> Result<Client, Failure> {
        Ok(lock(&self.open).as_ref().ok_or_else(|| Failure::closed("client"))?.log.clone())
    }

    pub(crate) fn objects(&self) -> Result<Runtime, Failure> {
        let mut open = lock(&self.open);
        let Open { log, objects } = open.as_mut().ok_or_else(|| Failure::closed("client"))?;
        Ok(objects.get_or_insert_with(|| Runtime::new(log.clone(), self.config.clone())).clone())
    }

    /// Tells the cluster the names that this has not told it yet, so that `log streams` has them.
    pub(crate) async fn tell_names(&self, log: &Client, streams: &Streams) {
        let names: Vec<_> = {
            let mut named = lock(&self.named);
            if named.len() > MAX_NAMED {
                named.clear();
            }
            streams.0.iter().filter(|it| named.insert(it.id)).map(|it| it.name.clone()).collect()
        };
        if !names.is_empty() {
            let _ = timeout(NAMING_TIMEOUT, Box::pin(log.name_streams(&names))).await;
        }
    }

    /// For a read of the log that may wait for ever. A write must run on, to learn its outcome.
    pub(crate) async fn until_closed<T>(
        &self,
        read: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.closed.run_until_cancelled(read).await.ok_or_else(|| Failure::closed("client"))?
    }

    pub(crate) async fn close(&self) {
        self.closed.cancel();
        let objects = lock(&self.open).take().and_then(|open| open.objects);
        if let Some(objects) = objects {
            objects.close().await;
        }
    }
}
