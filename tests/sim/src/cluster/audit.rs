//! Putting all that a cluster holds into the history, where the checks can see it.

use futures_util::future::join_all;
use milonga_client::Error;
use milonga_protocol::transport::{Found, UnitClient};
use milonga_protocol::wire::{Offset, Stamp, Wait};

use super::history::{Answer, Call};
use super::user::record;
use super::{Cluster, Content, Machine};

impl Cluster {
    /// Reads every copy of every offset, then the log and every stream. The epoch must be steady.
    ///
    /// # Panics
    /// If a call fails.
    pub async fn audit(&self) {
        let (user, view) = (self.user().await, self.routes());
        let tail = user.check().await.expect("the tail can be checked");
        // Copies first, since a reader would complete any that are missing.
        let end =
            self.world.history.borrow().acknowledged().map(Offset::next).fold(tail, Offset::max);
        let offsets = (0..end.0).map(Offset);
        let copies = offsets.flat_map(|offset| {
            let units = view.chain(offset).map_or(&[][..], |chain| chain.units());
            units.iter().map(move |unit| self.inspect(unit, offset))
        });
        join_all(Vec::from_iter(copies)).await;

        let streams = self.world.history.borrow().streams();
        let read = async |stream| user.read_all(stream).await.expect("the log can be read");
        join_all(streams.into_iter().map(Some).chain([None]).map(read)).await;
    }

    async fn inspect(&self, unit: &UnitClient, offset: Offset) {
        let read = async {
            let content = match unit.read(offset, Wait::NONE).await {
                Ok(Found::Entry(entry)) if entry.stamp == Stamp::Junk => Content::Junk,
                Ok(Found::Entry(entry)) => self.world.history.borrow().identify(entry.payload()),
                Ok(Found::Unwritten) => Content::Unwritten,
                Ok(Found::Trimmed) => Content::Trimmed,
                Err(error) => panic!("the audit cannot read offset {offset}: {error}"),
            };
            Ok::<_, Error>(content)
        };
        let call = Call::Inspect(Machine::at(unit.peer.address()), offset);
        let _ =
            record(&self.world, Machine::Operator, call, read, |content| Answer::Content(*content))
                .await;
    }
}
