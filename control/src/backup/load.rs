//! Loading backups into a new cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use milonga_transport::{CallError, Failure, Unit, View};
use milonga_wire::{Entry, Halt, Layout, Offset, UnitOp, WriteMode};

use super::{BackupError, BackupSet};
use crate::mend::copy::GAPS_PER_COVER;
use crate::mend::run_all;
use crate::operate::Follower;
use crate::{ControlError, Operator};

/// What is written at once.
const BATCH_ENTRIES: usize = 2048;
const BATCH_BYTES: usize = 16 << 20;

impl Operator {
    /// Loads backups into a cluster that has never been written to, whose log then goes on from
    /// `base`. If it is cut short, it can be run again, and keeps the first run's base. `progress`
    /// is told the entries so far.
    pub async fn restore(
        &mut self,
        set: &BackupSet,
        base: Offset,
        mut progress: impl FnMut(u64),
    ) -> Result<Arc<Layout>, BackupError> {
        set.check_base(base).map_err(ControlError::Usage)?;
        self.close_for(set, base).await?;
        let mut cluster = self.follow().await?;
        let trim = |stream, below| UnitOp::Trim { stream, below };
        cluster.persist(async |view| tell_all(view, [trim(None, set.marks.log)]).await).await?;

        let (mut entries, mut loaded) = (set.live_entries().peekable(), 0);
        let (mut next, mut gaps) = (Offset(0), 0);
        while entries.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BATCH_ENTRIES && bytes < BATCH_BYTES && gaps < GAPS_PER_COVER {
                let Some((offset, entry)) = entries.next().transpose()? else { break };
                (gaps, bytes) = (gaps + usize::from(offset != next), bytes + entry.body.len());
                next = offset.next();
                batch.push((offset, entry));
            }
            cluster.persist(async |view| write(view, &batch).await).await?;
            if gaps >= GAPS_PER_COVER {
                cover(&mut cluster, Some(next)).await?;
                gaps = 0;
            }
            loaded += batch.len() as u64;
            progress(loaded);
        }
        let marks = set.marks.streams.iter().map(|(stream, mark)| trim(Some(*stream), *mark));
        cluster.persist(async |view| tell_all(view, marks.clone()).await).await?;
        cover(&mut cluster, None).await?;
        Ok(self.lift_halt("restored a backup").await?)
    }

    /// The base rises only once the seal has shown the log to be empty. It can never fall again,
    /// and in a log that went on, all below it would be holes.
    async fn close_for(&mut self, set: &BackupSet, base: Offset) -> Result<(), ControlError> {
        let halt = Some(Halt::Restoring(set.fingerprint));
        let not_empty = || {
            ControlError::Refused(
                "this cluster has been written to; restore into a new one, before any gateway or \
                 application starts"
                    .into(),
            )
        };
        let closed = self.change("began to restore a backup", |layout, facts| {
            if layout.halt == halt {
                return Ok(());
            }
            if layout.is_restoring() {
                return Err(ControlError::Refused(
                    "another backup is partly loaded; finish that, or make the cluster anew".into(),
                ));
            }
            if facts.units.values().map(|unit| unit.tail).fold(layout.base, Offset::max) > Offset(0)
            {
                return Err(not_empty());
            }
            let chains = &layout.extents[layout.extents.len() - 1].chains;
            let free = chains.iter().flat_map(|it| &it.units).filter_map(|it| facts.units.get(it));
            let room = free.map(|unit| unit.free_bytes).min().unwrap_or(0) * chains.len() as u64;
            if set.bytes > room {
                return Err(ControlError::Refused(format!(
                    "the backup needs {} bytes and the cluster has room for {room}; add drives",
                    set.bytes
                )));
            }
            layout.halt = halt;
            Ok(())
        });
        match closed.await?.base {
            Offset(0) => {}
            raised if set.check_base(raised).is_ok() => return Ok(()),
            _ => return self.lift_halt("called off a restore").await.and(Err(not_empty())),
        }
        let raise = self.change("raised the base above a backup", |layout, _| {
            layout.base = layout.base.max(base);
            Ok(())
        });
        raise.await.map(drop)
    }

    async fn lift_halt(&mut self, deed: &str) -> Result<Arc<Layout>, ControlError> {
        self.change(deed, |layout, _| {
            layout.halt.take_if(|halt| matches!(halt, Halt::Restoring(_)));
            Ok(())
        })
        .await
    }
}

/// Nobody reads yet, so all of a chain's units are written at once.
async fn write(view: &View, batch: &[(Offset, Entry)]) -> Result<(), CallError> {
    let store = async |unit: &Unit, offset, entry: &Entry| match unit
        .write(offset, WriteMode::Repair, entry)
        .await?
    {
        Some(stamp) if stamp != entry.stamp => Err(unit.peer.error(Failure::Unexpected)),
        _ => Ok(()),
    };
    let writes = batch.iter().flat_map(|(offset, entry)| {
        let units = view.chain(*offset).map_or(&[][..], |chain| chain.units());
        units.iter().map(|unit| store(unit, *offset, entry))
    });
    try_join_all(writes).await.map(drop)
}

/// Has the units count all that they lack below an offset, or below the base, as trimmed.
async fn cover(cluster: &mut Follower, below: Option<Offset>) -> Result<(), ControlError> {
    let cover = |layout: &Layout| UnitOp::Cover(Offset(0)..below.unwrap_or(layout.base));
    cluster.persist(async |view| tell_all(view, [cover(&view.layout)]).await).await
}

async fn tell_all(
    view: &View,
    ops: impl IntoIterator<Item = UnitOp> + Clone,
) -> Result<(), CallError> {
    let units = BTreeSet::from_iter(view.layout.shares().flat_map(|it| it.chain.units.clone()));
    let tell =
        |unit| run_all(ops.clone().into_iter().map(|op| view.unit(unit).perform(op)).collect());
    try_join_all(units.into_iter().map(tell)).await.map(drop)
}
