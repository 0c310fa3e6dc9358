//! Moving a node, within a namespace or between two, in a transaction.
//!
//! A commit applies its updates whatever they make of it. So each half of a move is tried on a
//! copy of its view, and the transaction reads all that could make that half end otherwise.

use futures_util::future::BoxFuture;
use milonga_runtime::{Keys, Object, Place, Transaction};

use super::txn::Txn;
use super::{Error, Lifetime, Namespace, NamespaceView, Op, Refusal, Rights, conflict, path};

impl Namespace {
    /// Moves a node to a new path in this namespace or another. No reader of both ever finds it in
    /// two places, or in none.
    ///
    /// The node must have no children, and cannot be ephemeral. It keeps its data, ACL, versions,
    /// times and sequence counter. Watchers see a deletion and a creation.
    pub async fn move_to(&self, from: &str, target: &Self, to: &str) -> Result<(), Error> {
        let runtime = self.handle.runtime();
        runtime
            .transact(async |transaction| self.move_in(transaction, from, target, to).await)
            .await
    }

    /// [`Namespace::move_to`], as part of a transaction. If it is refused, it has added nothing.
    pub async fn move_in(
        &self,
        transaction: &mut Transaction,
        from: &str,
        target: &Self,
        to: &str,
    ) -> Result<(), Error> {
        self.add_move(transaction, from, target, to).await
    }

    fn add_move<'a>(
        &'a self,
        transaction: &'a mut Transaction,
        from: &'a str,
        target: &'a Self,
        to: &'a str,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            if self.handle.name() == target.handle.name() && path::is_within(to, from) {
                return Err(Error::refused(Refusal::BadArguments, to));
            }
            let take = |view: &NamespaceView| {
                let image = view.nodes().get(from)?.open_to(&self.caller, Rights::READ)?.image();
                match image.lifetime {
                    Lifetime::Ephemeral => Err(Refusal::BadArguments),
                    _ => Ok((Op::Delete { path: from.into(), version: None }, Box::new(image))),
                }
            };
            let (leave, image) =
                self.dry_run(transaction, from, conflict::leaving(from), take).await?;
            let put =
                |_: &NamespaceView| Ok((Op::Adopt { path: to.into(), image: image.clone() }, ()));
            let (arrive, ()) = target.dry_run(transaction, to, conflict::arriving(to), put).await?;
            transaction.write(&self.handle, leave)?;
            Ok(transaction.write(&target.handle, arrive)?)
        })
    }

    /// The update for a step, once that has been seen to succeed for as long as `keys` stand.
    async fn dry_run<R>(
        &self,
        transaction: &mut Transaction,
        path: &str,
        mut keys: Keys,
        plan: impl Fn(&NamespaceView) -> Result<(Op, R), Refusal>,
    ) -> Result<(Txn, R), Error> {
        let attempt = |mut draft: NamespaceView| {
            let (op, found) = plan(&draft)?;
            let update = self.request(vec![op]);
            draft
                .apply(update.clone(), Place::PENDING)
                .into_only_request()
                .map_err(|(_, why)| why)?;
            Ok((update, found))
        };
        if let Some(attachment) = self.session {
            keys.extend(&attachment.0.key());
        }
        match attempt(self.draft(transaction, &keys).await?) {
            Ok(planned) => Ok(planned),
            // A refusal can rest on an ephemeral node, whose end names no path.
            Err(_) => attempt(self.draft(transaction, &Keys::all()).await?)
                .map_err(|why| Error::refused(why, path)),
        }
    }

    /// The view, with the transaction's own updates.
    async fn draft(
        &self,
        transaction: &mut Transaction,
        keys: &Keys,
    ) -> Result<NamespaceView, Error> {
        let mut draft =
            transaction.read_without_pending(&self.handle, keys, NamespaceView::clone).await?;
        for update in transaction.pending(&self.handle, &Keys::all())? {
            draft.apply(update?, Place::PENDING);
        }
        Ok(draft)
    }
}
