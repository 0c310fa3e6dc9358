//! Views of several objects at one position, which no update disturbs.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};

use super::Transaction;
use crate::raw_handle::RawHandle;
use crate::{AsHandle, Error, Runtime};

impl Runtime {
    /// Begins a transaction that sees these hosted objects as they were at one moment during this
    /// call, for as long as it is kept. Its reads of them never conflict, and hold no writer up.
    ///
    /// Each view is [cloned](crate::Object), which costs the maps and sets nothing until they
    /// change. If the transaction reads other objects too, or writes, it can conflict as any can.
    pub async fn snapshot(&self, objects: &[&dyn AsHandle]) -> Result<Transaction, Error> {
        let objects = Vec::from_iter(objects.iter().map(|object| object.as_handle().0.clone()));
        self.snapshot_of(&objects).await
    }

    pub(super) fn snapshot_of<'a>(
        &'a self,
        objects: &'a [Arc<RawHandle>],
    ) -> BoxFuture<'a, Result<Transaction, Error>> {
        async move {
            let (mut transaction, mut replicas) = (self.begin(), Vec::new());
            for raw in objects {
                transaction.part(raw)?;
            }
            for part in &transaction.parts {
                replicas.push(part.raw.hosted()?.clone());
            }
            try_join_all(replicas.iter().map(|replica| replica.sync())).await?;
            while transaction.snapshot.is_none() && !replicas.is_empty() {
                // No view has been given a record from there on, unless another thread is quick.
                let position = self.core().settled();
                let forks = replicas.iter().map(|replica| replica.fork_at(position));
                let Some(forks) = forks.collect::<Result<Option<Vec<_>>, _>>()? else { continue };
                try_join_all(replicas.iter().map(|replica| replica.make_forks(position))).await?;
                replicas.iter().try_for_each(|replica| replica.check_view())?;
                if forks.iter().all(|fork| fork.get().is_some()) {
                    transaction.snapshot = Some(position);
                    transaction
                        .parts
                        .iter_mut()
                        .zip(forks)
                        .for_each(|(part, fork)| part.fork = Some(fork));
                }
            }
            Ok(transaction)
        }
        .boxed()
    }
}
