//! The real client, with every call put into the history.

use std::rc::Rc;

use milonga_client::{Client, Config, Entry, Error, Reader, Slot};
use milonga_protocol::wire::{Offset, StreamId};

use super::history::{Answer, Call, ReaderSpec, payload};
use super::world::{Power, World};
use super::{Content, Machine};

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

    /// Cuts its machine's power for good. What it has sent and no server has read is lost.
    pub fn die(self) {
        tracing::info!("{} dies", self.machine);
        self.world.fabric.change_machine(self.machine, |it| it.power = Power::Off);
    }

    /// Appends a small entry.
    pub async fn append(&self, streams: &[StreamId]) -> Result<Offset, Error> {
        self.append_sized(streams, 0).await
    }

    /// Appends an entry of at least `len` bytes.
    pub async fn append_sized(&self, streams: &[StreamId], len: usize) -> Result<Offset, Error> {
        let payload = payload(self.world.history.borrow().ops.len(), len);
        let (call, append) = (
            Call::Append { streams: streams.to_vec(), len },
            self.client.multiappend(streams, payload),
        );
        record(&self.world, self.machine, call, append, |offset| Answer::Offset(*offset)).await
    }

    /// The next offset.
    pub async fn check(&self) -> Result<Offset, Error> {
        record(&self.world, self.machine, Call::Check, self.client.check(), |tail| {
            Answer::Offset(*tail)
        })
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

    /// A reader of a stream, or else of the log.
    pub fn reader(&self, stream: Option<StreamId>, from: Option<Offset>) -> UserReader {
        let reader = match stream {
            Some(stream) => self.client.read_stream(stream, from),
            None => self.client.read_log(from),
        };
        let readers = &mut self.world.history.borrow_mut().readers;
        readers.push(ReaderSpec { stream, from });
        UserReader {
            reader,
            number: readers.len() - 1,
            machine: self.machine,
            world: self.world.clone(),
        }
    }
}

/// A [`Reader`] that gives only offsets. The history has the rest.
pub struct UserReader {
    reader: Reader,
    number: usize,
    machine: Machine,
    world: Rc<World>,
}

impl UserReader {
    /// The next entry, or none at the tail.
    pub async fn next(&mut self) -> Result<Option<Offset>, Error> {
        self.step(Reader::next).await
    }

    /// The next entry, once there is one.
    pub async fn follow(&mut self) -> Result<Offset, Error> {
        let offset = self.step(async |reader| reader.follow().await.map(Some)).await?;
        Ok(offset.expect("a follower is never at the end"))
    }

    /// Every entry up to the tail.
    pub async fn drain(&mut self) -> Result<Vec<Offset>, Error> {
        let mut offsets = Vec::new();
        while let Some(offset) = self.next().await? {
            offsets.push(offset);
        }
        Ok(offsets)
    }

    async fn step(
        &mut self,
        step: impl AsyncFnOnce(&mut Reader) -> Result<Option<Entry>, Error>,
    ) -> Result<Option<Offset>, Error> {
        let Self { reader, number, machine, world } = self;
        let answer = |record: &Option<Entry>| match record {
            Some(record) => {
                Answer::Record(record.offset, world.history.borrow().identify(&record.payload))
            }
            None => Answer::Done,
        };
        Ok(record(world, *machine, Call::Next(*number), step(reader), answer)
            .await?
            .map(|record| record.offset))
    }
}
