//! Rows of timestamped columns, with Cassandra's rules.

mod batch;
mod path;
#[cfg(test)]
mod tests;
mod view;

use std::marker::PhantomData;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, Keys, Object, Place, Transaction};

pub use self::batch::{ColumnBatch, ColumnScope};
pub use self::view::Column;
use self::view::{ColumnsOp, ColumnsUpdate, ColumnsView};

/// A table of rows. Each column keeps only its winner: the higher timestamp, on a tie a delete, and
/// then the greater value as unsigned bytes. Transactions conflict by row.
///
/// ```no_run
/// # use milonga_objects::{ColumnBatch, Columns, ColumnsError, Runtime};
/// # async fn example(runtime: Runtime) -> Result<(), ColumnsError> {
/// let users: Columns = runtime.open("users").await?;
/// let batch = ColumnBatch::now().put("u7", "city", "Rosario").delete(("u7", "phones"), "old");
/// users.write(batch).await?;
/// let columns = users.get("u7").await?;
/// # Ok(())
/// # }
/// ```
pub struct Columns {
    handle: Handle<ColumnsView>,
    types: PhantomData<()>,
}

crate::wrapper!(Columns, ColumnsView);

/// Why a call on [`Columns`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ColumnsError {
    /// A timestamp is below this horizon, so nothing was written.
    #[error("a timestamp is below the table's horizon, which is {0}")]
    BelowHorizon(i64),
    /// The runtime failed.
    #[error(transparent)]
    Runtime(#[from] Error),
}

impl Columns {
    /// The live columns of a row or a super column: those in no super column first, and each lot in
    /// the order of their names' bytes.
    pub async fn get(&self, scope: impl Into<ColumnScope>) -> Result<Vec<Column>, Error> {
        let ColumnScope(path) = scope.into();
        self.handle.read_keys(&Keys::one(path.row_key()), |cells| cells.columns(&path)).await
    }

    /// The same, in a transaction.
    pub async fn get_in(
        &self,
        transaction: &mut Transaction,
        scope: impl Into<ColumnScope>,
    ) -> Result<Vec<Column>, Error> {
        let ColumnScope(path) = scope.into();
        transaction
            .read(&self.handle, &Keys::one(path.row_key()), |cells| cells.columns(&path))
            .await
    }

    /// Applies a batch, and says of each write whether it won. One that is there already has.
    pub async fn write(&self, batch: ColumnBatch) -> Result<Vec<bool>, ColumnsError> {
        self.change(ColumnsOp::Write(batch.writes)).await
    }

    /// The same, in a transaction. To say which win it reads their rows, and so conflicts with any
    /// other write to them.
    pub async fn write_in(
        &self,
        transaction: &mut Transaction,
        batch: ColumnBatch,
    ) -> Result<Vec<bool>, ColumnsError> {
        let update = ColumnsUpdate(ColumnsOp::Write(batch.writes));
        let rows = ColumnsView::keys(&update);
        let dry_run =
            |cells: &ColumnsView| cells.slice(&rows).apply(update.clone(), Place::PENDING);
        let won = transaction.read(&self.handle, &rows, dry_run).await?;
        let won = won.map_err(ColumnsError::BelowHorizon);
        let won = won.inspect_err(|why| _ = transaction.abort(Error::Aborted(why.to_string())))?;
        transaction.write(&self.handle, update)?;
        Ok(won)
    }

    /// The timestamp below which writes are refused, if one has been set.
    pub async fn horizon(&self) -> Result<Option<i64>, Error> {
        self.handle.read_keys(&Keys::none(), |cells| cells.horizon).await
    }

    /// Drops the tombstones below a timestamp, and refuses every later write below it, which could
    /// bring back what they hid. A horizon cannot fall.
    pub async fn raise_horizon(&self, horizon: i64) -> Result<(), ColumnsError> {
        self.change(ColumnsOp::Horizon(horizon)).await.map(drop)
    }

    fn change(&self, change: ColumnsOp) -> BoxFuture<'_, Result<Vec<bool>, ColumnsError>> {
        Box::pin(async {
            self.handle.update(ColumnsUpdate(change)).await?.map_err(ColumnsError::BelowHorizon)
        })
    }
}
