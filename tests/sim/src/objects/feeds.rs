//! Following a table's feed in stretches, each from the position that some client last stored.

use fastrand::Rng;
use milonga_runtime::{Error, FeedPosition, Handle};
use tokio::time::timeout;

use super::history::{Bookmark, Stretch};
use super::model::{OpId, TableId};
use super::session::Session;
use super::site::Site;
use super::table::{Table, has};
use super::{Bug, Milestone};
use crate::cluster::SUSPICION;
use crate::cluster::seed::pick;
use crate::cluster::seeded::storm::span;

impl Session<'_> {
    /// Takes a few commits, or as many as come in a while.
    pub(super) async fn follow_awhile(&self, site: &Site, rng: &mut Rng) -> Result<(), Error> {
        let Some(table) = self.lasting_table(site) else { return Ok(()) };
        if !self.scene.history().bookmarks.contains_key(&site.id) {
            let start = self.any_past_offset(rng).await?;
            self.scene.history().bookmarks.insert(site.id, Bookmark::at(start));
        }
        let mut wanted = 0..pick(rng, &[0, 2, 8, 40]);
        let follow = self.follow(site.id, table, |_| wanted.next().is_none());
        timeout(span(rng, SUSPICION * 2), follow).await.unwrap_or(Ok(()))
    }

    /// Makes an update, and follows the feed until that comes, so that none is missing at its end.
    pub(super) async fn follow_to_end(&self, site: &Site, rng: &mut Rng) -> Result<(), Error> {
        let Some(table) = self.lasting_table(site) else { return Ok(()) };
        let last = self.update(site, rng).await?;
        self.follow(site.id, table, |op| op == last).await
    }

    fn lasting_table<'s>(&self, site: &'s Site) -> Option<&'s Handle<Table>> {
        site.any_table().filter(|_| usize::from(site.id) < self.scene.tables.len())
    }

    async fn follow(
        &self,
        id: TableId,
        table: &Handle<Table>,
        mut is_last: impl FnMut(OpId) -> bool,
    ) -> Result<(), Error> {
        let Some(mut mark) = self.scene.history().bookmarks.get(&id).cloned() else {
            return Ok(());
        };
        let mut position: FeedPosition = mark.position.parse().expect("it was printed");
        let mut resumed = mark.reader.filter(|it| *it != self.process.machine).map(|_| {
            let is_between = position == position.offset().into();
            if is_between { Milestone::FeedResumed } else { Milestone::FeedResumedInEntry }
        });
        let stretch = self.scene.history().stretches.len();
        let begun = Stretch { table: id, from: mark.clone(), commits: Vec::new() };
        self.scene.history().stretches.push(begun);
        let (mut feed, (_, kept)) = (table.feed(position), self.scene.tables[usize::from(id)]);
        loop {
            let commit = match feed.next().await {
                Err(Error::Forgotten(_)) if has(Bug::FeedSkipsForgotten) => {
                    mark.position = self.process.now().await?.to_string();
                    self.scene.history().bookmarks.insert(id, mark);
                    return Ok(());
                }
                Err(Error::Forgotten(_))
                    if self.scene.history().may_forget(kept, position.offset()) =>
                {
                    self.scene.history().bookmarks.remove(&id);
                    self.scene.history().note(Milestone::FeedForgotten);
                    return Ok(());
                }
                commit => commit?,
            };
            position = match has(Bug::FeedResumesAtOffset) {
                true => commit.resume.offset().into(),
                false => commit.resume,
            };
            let changes = commit.changes.iter().map(|it| (it.place, it.update, it.output));
            let (changes, mut history) = (Vec::from_iter(changes), self.scene.history());
            let parts = changes.chunks(if has(Bug::FeedSplitsCommits) { 1 } else { usize::MAX });
            history.stretches[stretch].commits.extend(parts.map(Vec::from));
            (mark.position, mark.taken) = (position.to_string(), mark.taken + 1);
            mark.reader = Some(self.process.machine);
            history.bookmarks.insert(id, mark.clone());
            history.note(resumed.take().unwrap_or(Milestone::FeedCommit));
            if is_last(changes[0].1.op) {
                return Ok(());
            }
        }
    }
}
