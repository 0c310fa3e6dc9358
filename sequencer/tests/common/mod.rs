//! Layouts to announce, and the check that every kind of test makes of the tokens that it got.

use std::collections::BTreeMap;
use std::sync::Arc;

use milonga_protocol::wire::{
    ClusterId, Epoch, Layout, Offset, ProcessId, Reply, Sequencer, StreamId, Timestamp, Tokens,
    UnitId,
};

pub(crate) const CLUSTER: ClusterId = ClusterId::from_bytes([1; 16]);
pub(crate) const PROCESS: ProcessId = ProcessId::from_bytes([2; 16]);
pub(crate) const OTHER_PROCESS: ProcessId = ProcessId::from_bytes([3; 16]);
pub(crate) const UNIT: UnitId = UnitId::from_bytes([4; 16]);
pub(crate) const BASE: Offset = Offset(100);
/// The time of every layout.
pub(crate) const START: Timestamp = Timestamp(1_000_000);

/// Streams are in the order of their numbers.
pub(crate) const fn stream(number: u128) -> StreamId {
    StreamId::from_bytes(number.to_be_bytes())
}

pub(crate) fn layout(epoch: u64, base: Offset, process: ProcessId) -> Arc<Layout> {
    Arc::new(Layout {
        epoch: Epoch(epoch),
        base,
        time: START,
        sequencer: Some(Sequencer { address: "127.0.0.1:2".parse().unwrap(), process }),
        ..Layout::of_one(CLUSTER, UNIT, "127.0.0.1:1".parse().unwrap())
    })
}

/// A request for tokens, with its answer.
pub(crate) struct Token {
    pub(crate) granted: Tokens,
    count: u32,
    streams: Vec<(StreamId, u32)>,
}

impl Token {
    pub(crate) fn new(count: u32, streams: &[(StreamId, u32)], reply: Reply) -> Self {
        let Reply::Granted(granted) = reply else { panic!("got {reply:?}") };
        assert_eq!(granted.previous.len(), streams.len());
        Self { granted, count, streams: streams.into() }
    }
}

/// Each stream's last offset in each of its runs.
#[derive(Default)]
pub(crate) struct History(BTreeMap<StreamId, Vec<Offset>>);

impl History {
    /// Checks that these are all the tokens of an epoch that started at [`BASE`] and [`START`].
    pub(crate) fn check(mut tokens: Vec<Token>) -> Self {
        tokens.sort_by_key(|token| token.granted.first);
        let (mut history, mut tail, mut latest) = (Self::default(), BASE, START);
        for Token { granted: Tokens { first, time, previous }, count, streams } in tokens {
            assert_eq!(first, tail, "an offset was skipped or granted twice");
            assert!(time >= latest, "the time fell");
            (tail, latest) = (first.plus(count as usize), time);
            for ((stream, place), previous) in streams.into_iter().zip(previous) {
                assert_eq!(previous, history.last(stream, first), "a wrong backpointer");
                history.0.entry(stream).or_default().push(first.plus(place as usize));
            }
        }
        history
    }

    /// A stream's last offset below `tail`, which divides no run.
    pub(crate) fn last(&self, stream: StreamId, tail: Offset) -> Option<Offset> {
        let offsets = self.0.get(&stream)?;
        offsets[..offsets.partition_point(|&offset| offset < tail)].last().copied()
    }
}
