//! Every kind of message as this version sends it. A change to any needs a new version, so that
//! peers of two releases refuse each other and do not misread each other.
//!
//! For a new version, run this with `MILONGA_STORE` set to a new file's path.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use milonga_protocol::wire::*;

use crate::entries::linked;
use crate::frames::encoded;
use crate::strategies::batch_of;

const STREAM: StreamId = StreamId::from_bytes([0xaa; 16]);
const UNIT: UnitId = UnitId::from_bytes([0xbb; 16]);
const PROCESS: ProcessId = ProcessId::from_bytes([0xcc; 16]);
const EPOCH: Epoch = Epoch(2);
const AT: Offset = Offset(300);
const END: Offset = Offset(400);
const TIME: Timestamp = Timestamp(500);
const PARTS: PartLimits = PartLimits { block: 512, bytes: 600, streams: 700, drive_streams: 800 };

fn address() -> Address {
    "a:1".parse().unwrap()
}

fn layout(halt: Halt) -> Arc<Layout> {
    let mut layout = Layout::of_one(ClusterId::from_bytes([0xdd; 16]), UNIT, address());
    let state = MemberState::Evicted { base: AT };
    let (rack, path) = ("rack".into(), "path".into());
    layout.members.push(Member { rack, path, spare: true, state, ..Member::new(UNIT, address()) });
    layout.extents[0].chains[0].lost.extend([UNIT; 2]);
    Arc::new(Layout {
        epoch: EPOCH,
        base: END,
        sequencer: Some(Sequencer { address: address(), process: PROCESS }),
        copies: 3,
        halt: Some(halt),
        write_offs: vec![WriteOff { unit: UNIT, offsets: AT..END }],
        losses: 4,
        time: TIME,
        parts: PARTS,
        rebuild_rate: Some(66),
        ..layout
    })
}

fn space() -> Space {
    let granted = Granted { all: 40, records: 41, checkpoints: 42 };
    Space {
        fullness: Fullness::Short,
        capacity: 43,
        free: 44,
        reserved: 45,
        is_held: true,
        granted,
    }
}

fn introduction() -> Introduction {
    Introduction { process: ProcessId::from_bytes([40; 16]), pid: 41, program: "program".into() }
}

fn clients() -> Clients {
    let traffic = Traffic { requests: 42, refusals: 43, tokens: 44, bytes_in: 45, bytes_out: 46 };
    let (name, role, serial) = ("name".into(), Some("role".into()), "2f".into());
    let connection = ClientConnection {
        peer: Some(([10, 0, 0, 48], 49).into()),
        introduction: Some(introduction()),
        certificate: Some(ClientCertificate { name, role, serial }),
        age: Duration::new(50, 51),
        total: traffic,
        recent: Traffic { requests: 52, ..traffic },
        period: Duration::new(53, 54),
    };
    Clients { server: ProcessId::from_bytes([55; 16]), busiest: vec![connection], left_out: 56 }
}

fn report() -> Report {
    let fault = Some(StoreFault::Unusable("why".into()));
    Report {
        controller: address(),
        origin: Some(UNIT),
        suspects: vec![address()],
        outdated: vec![UNIT],
        store: StoreHealth { fault, certificate: Some(("whose".into(), 18)) },
        able: true,
    }
}

fn bookmark() -> Bookmark {
    Bookmark {
        steps: 19,
        end: END,
        offset: AT,
        piece: Piece { shard: 20, structure: Structure::Frames(21, 22) },
    }
}

fn status() -> Status {
    let unit = |(doubt, flag)| UnitStatus {
        id: UNIT,
        path: "path".into(),
        origin: None,
        epoch: EPOCH,
        sealed: Epoch(1),
        answered_seal: Epoch(23),
        doubt,
        damaged: flag == 0,
        unrepairable: flag == 1,
        failed: flag == 1,
        stalled: Duration::new(3, 4),
        full: flag == 2,
        free_bytes: 5,
        usable_bytes: 24,
        trimmed: AT,
        tail: END,
        written_bytes: 6,
        moved_bytes: 7,
        reads: 8,
        capacity_bytes: 9,
        corruptions: 10,
        parts: PARTS,
        streams: 57,
        stream_limit: 58,
        scrub: ScrubState { bookmark: bookmark(), unrepaired: vec![AT] },
    };
    let doubts = [Doubt::None, Doubt::Below(AT), Doubt::Everywhere];
    Status {
        process: PROCESS,
        pid: 11,
        version: "0".into(),
        sequencer: Some(SequencerStatus {
            origin: Some(UNIT),
            epoch: EPOCH,
            active: true,
            space: space(),
            exhausted: false,
        }),
        units: doubts.into_iter().zip(0..).map(unit).collect(),
    }
}

fn entry() -> Entry {
    Entry::data(END, EPOCH, TIME, &[STREAM], "payload".into())
}

/// An entry of each form.
fn batch() -> Batch {
    let old = linked(AT.next(), EPOCH, 1, &[&STREAM.to_bytes()[..], &[0; 4]].concat());
    let entries =
        [(AT, None, Entry::junk(AT)), (AT.next(), None, old), (END, Some((END, 12)), entry())];
    batch_of(&entries.map(|(offset, whole, entry)| {
        (offset, PartHeader { stamp: entry.stamp, form: entry.form, whole }, entry)
    }))
}

fn page() -> Page {
    let [gaps, omitted, clear] = [1, 2, 3].map(|count| vec![AT..END; count]);
    Page {
        batch: batch(),
        gaps,
        unsure_below: Offset(31),
        omitted,
        clear,
        end: END,
        trimmed: AT,
        forgotten: Offset(59),
    }
}

fn requests() -> impl Iterator<Item = Request> {
    let (wait, stream) = (Duration::from_millis(13).into(), Some(STREAM));
    let modes = [
        WriteMode::Propose,
        WriteMode::Relay,
        WriteMode::Complete,
        WriteMode::Copy,
        WriteMode::Repair,
    ];
    let writes = modes.map(|mode| UnitOp::write(AT, mode, &Entry::junk(AT)));
    let ops = writes.into_iter().chain([
        UnitOp::Write(Write {
            more_body: None,
            mode: WriteMode::Copy,
            batch: batch(),
            backpointers: vec![(STREAM, AT)],
            says_taken: true,
        }),
        UnitOp::Scan(Scan { range: AT..END, stream, bytes: 32, awaited: AT.next(), wait }),
        UnitOp::Read { offset: AT, wait },
        UnitOp::Verify(AT),
        UnitOp::Confirm,
        UnitOp::List { range: AT..END, stream },
        UnitOp::Gaps(AT..END),
        UnitOp::Trim { stream, below: AT },
        UnitOp::Marks(stream),
        UnitOp::Seal,
        UnitOp::Install(layout(Halt::Full)),
        UnitOp::EndDoubt { complete: true },
        UnitOp::Discard(vec![AT..END; 2]),
        UnitOp::Cover(AT..END),
        UnitOp::Audit(Piece::default()),
        UnitOp::Compact,
        UnitOp::Usage(StreamRange::new(STREAM..)),
        UnitOp::Measure { stream: STREAM, range: AT..END },
        UnitOp::Name(vec!["name".into()]),
        UnitOp::Names(StreamRange::new(..STREAM)),
        UnitOp::MarksMissed(AT),
        UnitOp::Note(ScrubNote::Bookmark(bookmark())),
        UnitOp::Note(ScrubNote::Checked { range: AT..END, unrepaired: vec![AT] }),
    ]);
    ops.map(|op| Request::Unit { unit: UNIT, epoch: EPOCH, op }).chain([
        Request::Layout { after: EPOCH, wait },
        Request::Status,
        Request::Gossip(report()),
        Request::Announce(layout(Halt::TooFewUnits)),
        Request::Tokens {
            epoch: EpochId::new(UNIT, EPOCH),
            count: 14,
            streams: vec![(STREAM, 12)],
            load: Load { class: Class::Frees, bytes: 34 },
        },
        Request::Tail { epoch: EpochId::new(UNIT, EPOCH), stream, from: AT, wait },
        Request::Attach("path".into()),
        Request::Detach(UNIT),
        Request::RequestFill(AT..END),
        Request::FillRequests(wait),
        Request::Space(SpaceOp::Ask),
        Request::Space(SpaceOp::Room(Room { capacity: 35, free: 36, after: space().granted })),
        Request::Space(SpaceOp::Need(Need {
            bytes: 37,
            after: space().granted,
            holders: "holders".into(),
        })),
        Request::Space(SpaceOp::Hold(wait)),
        Request::Space(SpaceOp::Reserve { id: 38, bytes: 39, wait }),
        Request::Clients,
        Request::Introduce(introduction()),
        Request::Reports,
        Request::EpochAge(EPOCH),
    ])
}

fn replies() -> impl Iterator<Item = Reply> {
    let refusals = [
        Refusal::WrongEpoch,
        Refusal::UnknownUnit,
        Refusal::OutOfService,
        Refusal::Full,
        Refusal::InDoubt,
        Refusal::Corrupt,
        Refusal::StreamLimit,
        Refusal::Invalid("why".into()),
        Refusal::Forbidden,
        Refusal::OtherCluster,
        Refusal::NoRoom { may_pass: true },
    ];
    refusals.into_iter().map(Reply::Refused).chain([
        Reply::Done,
        Reply::Layout(Some(layout(Halt::Restoring(15)))),
        Reply::Status(Box::new(status())),
        Reply::Reports(vec![(report(), Duration::new(16, 17))]),
        Reply::Granted(Tokens { first: END, time: TIME, previous: vec![Some(AT), None] }),
        Reply::Tail { tail: END, last: Some(AT) },
        Reply::Taken,
        Reply::Held(Stamp::Data(EPOCH)),
        Reply::Entry(entry()),
        Reply::Page(Box::new(page())),
        Reply::Unwritten,
        Reply::Trimmed,
        Reply::Listing(Listing {
            entries: vec![(AT, Stamp::Junk)],
            end: END,
            trimmed: AT,
            forgotten: Offset(60),
        }),
        Reply::Gaps(Gaps { ranges: vec![AT..END; 2], end: END }),
        Reply::Marks(Marks { log: AT, forgotten: Offset(61), streams: vec![(STREAM, END)] }),
        Reply::Sealed(Sealed { tail: END, latest: TIME, clock: Timestamp(33) }),
        Reply::FillRequests(vec![AT..END; 2]),
        Reply::Space(Box::new((space(), "holders".into()))),
        Reply::Confirmed,
        Reply::Usage(UsagePage {
            streams: vec![(STREAM, Usage { entries: 62, bytes: 63, first: AT, last: END })],
            is_damaged: true,
        }),
        Reply::Counting,
        Reply::Measured(Measured { end: END, usage: None, is_uneven: true }),
        Reply::Names(vec![(STREAM, "name".into())]),
        Reply::Clients(clients()),
        Reply::Intact(Stamp::Junk, 25),
        Reply::Audit(Audit {
            piece: Piece { shard: 26, structure: Structure::Journal(true) },
            condition: Condition::Repairing,
            bytes: 27,
            next: Some(Piece { shard: 26, structure: Structure::Index(28) }),
        }),
        Reply::EpochAge(Duration::new(29, 30)),
    ])
}

#[test]
fn every_kind_of_message_has_the_bytes_of_version_2() {
    let frames = requests().map(|it| encoded(7, &it)).chain(replies().map(|it| encoded(7, &it)));
    let hex = |frame: Vec<u8>| frame.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let lines = Vec::from_iter(frames.map(hex));
    if let Some(path) = env::var_os("MILONGA_STORE") {
        fs::write(path, lines.join("\n") + "\n").unwrap();
    }
    assert_eq!(lines, Vec::from_iter(include_str!("version-2.frames").lines()));
}
