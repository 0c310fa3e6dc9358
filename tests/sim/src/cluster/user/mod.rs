//! The real client, with every call put into the history.

mod append;
mod reader;

use std::rc::Rc;
use std::time::SystemTime;

use milonga_client::{Client, Config, Error, Slot};
use milonga_protocol::wire::{Offset, StreamId};

pub use self::append::UserProducer;
pub use self::reader::UserReader;
use super::history::{Answer, Call};
use super::world::{Power, World};
use super::{Bug, Content, Machine};

/// The stream with this number, which is easy to find in a log.
pub fn stream(number: u8) -> StreamId {
    StreamId::from_bytes([number; 16])
}

/// Makes a call, and notes when it began and how it ended.
pub(super) async fn record<T>(
    world: &World,
    caller: Machine,
    call: Call,
    work: impl Future<Output = Result<T, Error>>,
    answer: impl FnOnce(&T) -> Answer,
) -> Result<T, Error> {
    let number = world.history.borrow_mut().begin(caller, call);
    let result = work.await;
    let noted = result.as_ref().map(answer).map_err(Error::clone);
    world.history.borrow_mut().end(number, noted);
    result
}

/// A client. Its methods are those of [`Client`], and it makes up its own payloads.
#[derive(Clone)]
pub struct User {
    /// The machine that it runs on.
    pub machine: Machine,
    client: Client,
    world: Rc<World>,
}

impl User {
    pub(super) async fn connect(
        world: Rc<World>,
        machine: Machine,
        config: Config,
    ) -> Result<Self, Error> {
        Ok(Self { machine, client: Client::connect_with(config).await?, world })
    }

    fn has(&self, bug: Bug) -> bool {
        self.world.bug == Some(bug)
    }

    /// Cuts its machine's power for good. What it has sent and no server has read is lost.
    pub fn die(self) {
        tracing::info!("{} dies", self.machine);
        self.world.fabric.change_machine(self.machine, |it| it.power = Power::Off);
    }

    /// The next offset.
    pub async fn check(&self) -> Result<Offset, Error> {
        record(&self.world, self.machine, Call::Check, self.client.check(), |tail| {
            Answer::Offset(*tail)
        })
        .await
    }

    /// Where to read from for the entries at or after a time.
    pub async fn offset_at(&self, time: SystemTime) -> Result<Offset, Error> {
        let error = usize::from(self.has(Bug::SeekOvershoots));
        let seek = async { Ok(self.client.offset_at(time).await?.plus(error)) };
        record(&self.world, self.machine, Call::OffsetAt(time), seek, |at| Answer::Offset(*at))
            .await
    }

    /// What an offset holds now.
    pub async fn read(&self, offset: Offset) -> Result<Content, Error> {
        self.look(Call::Read(offset), self.client.read(offset)).await
    }

    /// What an offset holds for good.
    pub async fn fill(&self, offset: Offset) -> Result<Content, Error> {
        self.look(Call::Fill(offset), self.client.fill(offset)).await
    }

    async fn look(
        &self,
        call: Call,
        slot: impl Future<Output = Result<Slot, Error>>,
    ) -> Result<Content, Error> {
        let content = async {
            Ok(match slot.await? {
                Slot::Data(payload) => self.world.history.borrow().identify(&payload),
                Slot::Junk => Content::Junk,
                Slot::Unwritten => Content::Unwritten,
                Slot::Trimmed => Content::Trimmed,
            })
        };
        record(&self.world, self.machine, call, content, |content| Answer::Content(*content)).await
    }

    /// Trims a stream, or else the log.
    pub async fn trim(&self, stream: Option<StreamId>, below: Offset) -> Result<(), Error> {
        let trim = async {
            match stream {
                Some(stream) => self.client.trim_stream_unchecked(stream, below).await,
                None => self.client.trim_destroying_objects(below).await,
            }
        };
        record(&self.world, self.machine, Call::Trim { stream, below }, trim, |()| Answer::Done)
            .await
    }

    /// Reads all that is kept. A trim whose caller died may have reached only some chains, and is
    /// then met on the way. The checks judge whether each such trim was asked for.
    pub async fn read_all(&self, stream: Option<StreamId>) -> Result<(), Error> {
        let mut from = None;
        loop {
            match self.reader(stream, from).drain().await {
                Err(Error::Trimmed { below, .. }) if Some(below) > from => from = Some(below),
                result => return result.map(drop),
            }
        }
    }
}
