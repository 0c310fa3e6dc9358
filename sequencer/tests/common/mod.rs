//! Layouts to announce, and the check that every kind of test makes of the tokens that it got.

use std::collections::BTreeMap;
use std::sync::Arc;

use milonga_protocol::wire::limits::BACKPOINTERS;
use milonga_protocol::wire::{
    Backpointers, ClusterId, Epoch, Layout, Offset, ProcessId, Reply, Sequencer, StreamId, UnitId,
};

pub(crate) const CLUSTER: ClusterId = ClusterId::from_bytes([1; 16]);
pub(crate) const PROCESS: ProcessId = ProcessId::from_bytes([2; 16]);
pub(crate) const OTHER_PROCESS: ProcessId = ProcessId::from_bytes([3; 16]);
pub(crate) const UNIT: UnitId = UnitId::from_bytes([4; 16]);
pub(crate) const BASE: Offset = Offset(100);

/// Streams are in the order of their numbers.
pub(crate) const fn stream(number: u128) -> StreamId {
    StreamId::from_bytes(number.to_be_bytes())
}

pub(crate) fn layout(epoch: u64, base: Offset, process: ProcessId) -> Arc<Layout> {
    Arc::new(Layout {
        epoch: Epoch(epoch),
        base,
        sequencer: Some(Sequencer { address: "127.0.0.1:2".parse().unwrap(), process }),
        ..Layout::of_one(CLUSTER, UNIT, "127.0.0.1:1".parse().unwrap())
    })
}

/// A request for tokens, with its answer.
pub(crate) struct Token {
    pub(crate) first: Offset,
    count: u32,
    links: Vec<(StreamId, Backpointers)>,
}

impl Token {
    pub(crate) fn new(count: u32, streams: &[StreamId], reply: Reply) -> Self {
        let Reply::Granted { first, backpointers } = reply else { panic!("got {reply:?}") };
        assert_eq!(backpointers.len(), streams.len());
        Self { first, count, links: streams.iter().copied().zip(backpointers).collect() }
    }
}

/// Every offset of every stream.
#[derive(Default)]
pub(crate) struct History(BTreeMap<StreamId, Vec<Offset>>);

impl History {
    /// Checks that these are all the tokens of an epoch that started at [`BASE`].
    pub(crate) fn check(mut tokens: Vec<Token>) -> Self {
        tokens.sort_by_key(|token| token.first);
        let (mut history, mut tail) = (Self::default(), BASE);
        for Token { first, count, links } in tokens {
            assert_eq!(first, tail, "an offset was skipped or granted twice");
            tail.0 += u64::from(count);
            for (stream, backpointers) in links {
                assert_eq!(backpointers, history.backpointers(stream, first), "wrong backpointers");
                history.0.entry(stream).or_default().extend((first.0..tail.0).map(Offset));
            }
        }
        history
    }

    /// A stream's last offsets below `tail`.
    pub(crate) fn backpointers(&self, stream: StreamId, tail: Offset) -> Backpointers {
        let offsets = self.0.get(&stream).map_or(&[][..], Vec::as_slice);
        let end = offsets.partition_point(|&offset| offset < tail);
        let mut backpointers = Backpointers::default();
        offsets[end.saturating_sub(BACKPOINTERS)..end].iter().for_each(|&at| backpointers.push(at));
        backpointers
    }
}
