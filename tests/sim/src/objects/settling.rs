//! Making outcomes unknown, and finding them out by the ids in their errors.

use fastrand::Rng;
use milonga_runtime::{Error, Offset};

use super::model::OpId;
use super::session::Session;
use super::table::has;
use super::{Bug, Milestone};

impl Session<'_> {
    /// Now and then holds back the client's writes or their answers, if it soon gives up on them.
    /// Storms alone leave too few outcomes unknown to have some of every kind.
    pub(super) fn sometimes_cut(&self, one_in: u32, rng: &mut Rng) -> Option<impl Drop + use<>> {
        (self.is_impatient && rng.u32(..one_in) == 0).then(|| {
            let mut sides = [vec![self.process.machine], self.cluster.nodes()];
            rng.shuffle(&mut sides);
            self.cluster.cut_one_way(&sides[0], &sides[1])
        })
    }

    /// Settles the latest few calls of unknown outcome, whoever made them or has settled them.
    pub(super) async fn settle_latest(&self) -> Result<(), Error> {
        let latest = Vec::from_iter(self.scene.history().ids.keys().rev().take(3).copied());
        for op in latest {
            self.settle(op).await?;
        }
        Ok(())
    }

    pub(super) async fn settle(&self, op: OpId) -> Result<(), Error> {
        let id = self.scene.history().ids[&op].clone();
        let (entry, _) = id.split_once('.').expect("an id names a record of an entry");
        let answer = match entry.parse() {
            _ if has(Bug::SettledUnasked) => Ok(None),
            Ok(append) if has(Bug::SettledByEntry) => {
                Ok(self.process.client().settle(append).await?)
            }
            _ => self.process.settle(id.parse().expect("it was printed")).await,
        };
        let offset = entry.split('-').next().and_then(|offset| offset.parse::<Offset>().ok());
        let (offset, mut history) = (offset.expect("an id has an offset"), self.scene.history());
        let tables = Vec::from_iter(history.ops[op].writes().map(|(table, _)| table));
        let may_forget = tables.iter().any(|table| {
            let lasting = self.scene.tables.get(usize::from(*table));
            lasting.is_none_or(|(_, kept)| history.may_forget(*kept, offset))
        });
        match answer {
            Ok(applied) => history.settle(op, applied),
            Err(Error::Forgotten(_)) if may_forget => history.note(Milestone::SettleForgotten),
            // An append that lost its offset is known only by the entry that won it, of any object.
            Err(Error::Forgotten(_)) if entry.contains('-') => history.untraced.push(op),
            Err(Error::Deleted(_)) if tables.iter().any(|it| history.doomed.contains_key(it)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
