//! A mirrored pair, a spare, a sequencer and its standby, on a network and a clock that are mocked.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::{Network, Socket};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::Instant;

use super::State::*;
use super::*;

const EPOCH: Epoch = Epoch(5);
const HEAD: u8 = 3;
const MIRROR: u8 = 4;
const SPARE: u8 = 5;

fn at(server: u8) -> Address {
    format!("host{server}:1").parse().unwrap()
}

fn id(node: u8) -> UnitId {
    UnitId::from_bytes([node; 16])
}

#[derive(Clone)]
struct Mock {
    layout: Layout,
    /// A server that is not here refuses connections.
    servers: BTreeMap<Address, Status>,
    /// These accept connections, and say nothing.
    paused: Vec<Address>,
    /// These have only the layout of an earlier epoch.
    behind: Vec<Address>,
    /// What holds the space, if the caller may know.
    holders: Option<&'static str>,
}

impl Mock {
    fn new() -> Self {
        let status = |server: u8| Status {
            version: "1".into(),
            process: ProcessId::from_bytes([server; 16]),
            pid: server.into(),
            sequencer: (server < HEAD).then_some(SequencerStatus {
                origin: None,
                epoch: EPOCH,
                active: server == 1,
                exhausted: false,
                space: Default::default(),
            }),
            units: Vec::from_iter((server >= HEAD).then(|| UnitStatus {
                reads: 0,
                capacity_bytes: 2000,
                id: id(server),
                path: "drive".into(),
                origin: None,
                epoch: EPOCH,
                sealed: Epoch(4),
                answered_seal: Epoch(4),
                usable_bytes: 800,
                streams: 3,
                stream_limit: 8,
                scrub: Default::default(),
                doubt: Doubt::None,
                damaged: false,
                unrepairable: false,
                failed: false,
                stalled: Duration::ZERO,
                full: false,
                free_bytes: 1000,
                trimmed: Offset(0),
                tail: Offset(10 * u64::from(server)),
                written_bytes: 20,
                moved_bytes: 7,
                corruptions: 1,
                parts: PartLimits::WIDEST,
            })),
        };
        let member = |node| Member {
            id: id(node),
            node: at(node),
            rack: String::new(),
            path: "drive".into(),
            spare: node == SPARE,
            draining: false,
            state: MemberState::Current,
        };
        let chains = vec![Chain::new(vec![id(HEAD), id(MIRROR)])];
        let layout = Layout {
            epoch: EPOCH,
            base: Offset(25),
            sequencer: Some(Sequencer { address: at(1), process: status(1).process }),
            sequencers: vec![at(1), at(2)],
            copies: 2,
            min_copies: 2,
            members: [HEAD, MIRROR, SPARE].map(member).into(),
            extents: vec![Extent { start: Offset(0), stripe: 1, chains }],
            ..Layout::of_one(ClusterId::named("test"), UnitId::from_bytes([0; 16]), at(1))
        };
        let servers = (1..=SPARE).map(|server| (at(server), status(server))).collect();
        Self { layout, servers, paused: Vec::new(), behind: Vec::new(), holders: None }
    }

    fn server(&mut self, server: u8) -> &mut Status {
        self.servers.get_mut(&at(server)).unwrap()
    }

    async fn ask(&self, seeds: &[u8]) -> Result<ClusterStatus, StatusError> {
        let dialer =
            Dialer { network: Arc::new(self.clone()), ..Dialer::new(ConnectionRole::Client, None) };
        ClusterStatus::gather(&dialer, &Vec::from_iter(seeds.iter().copied().map(at))).await
    }

    async fn status(&self) -> ClusterStatus {
        self.ask(&[2]).await.unwrap()
    }

    async fn serve(mut self, address: Address, mut socket: DuplexStream) -> io::Result<()> {
        if self.paused.contains(&address) {
            return std::future::pending().await;
        }
        if self.behind.contains(&address) {
            self.layout.epoch = Epoch(1);
        }
        socket.read_exact(&mut [0; Greeting::LEN]).await?;
        socket
            .write_all(&Greeting::new(ConnectionRole::Server, Some(self.layout.cluster)).encode())
            .await?;
        let mut input = BytesMut::new();
        while socket.read_buf(&mut input).await? > 0 {
            let Some((call, request)) = frame::decode(&mut input).unwrap() else { continue };
            let reply = match request {
                Request::Status => Reply::Status(self.servers[&address].clone().into()),
                Request::Layout { after, .. } => {
                    Reply::Layout((self.layout.epoch > after).then(|| self.layout.clone().into()))
                }
                Request::Tail { .. } => Reply::Tail { tail: Offset(99), last: None },
                Request::Reports => Reply::Reports(Vec::new()),
                Request::Unit { op: UnitOp::Gaps(range), .. } => {
                    Reply::Gaps(Gaps { end: range.end, ranges: vec![range] })
                }
                Request::Space(SpaceOp::Ask) => match self.holders {
                    Some(holders) => Reply::Space(Box::new((Space::default(), holders.into()))),
                    None => Reply::Refused(Refusal::Forbidden),
                },
                other => panic!("a status must change nothing, and it sent {other:?}"),
            };
            let mut output = Vec::new();
            frame::encode(call, &reply, &mut output);
            socket.write_all(&output).await?;
        }
        Ok(())
    }
}

impl Network for Mock {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            self.servers.get(address).ok_or(io::ErrorKind::ConnectionRefused)?;
            let (near, far) = tokio::io::duplex(4096);
            tokio::spawn(self.clone().serve(address.clone(), far));
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }
}

fn states(status: &ClusterStatus) -> Vec<State> {
    status.members.iter().map(|member| member.state).collect()
}

#[track_caller]
fn assert_warns(status: &ClusterStatus, text: &str) {
    assert!(status.warnings.iter().any(|warning| warning.contains(text)), "{:#?}", status.warnings);
}

#[tokio::test(start_paused = true)]
async fn one_seed_finds_the_whole_cluster_and_the_json_is_as_scripts_expect() {
    let status = Mock::new().status().await;
    assert_eq!(states(&status), [Active, Standby, Active, Active, Spare]);
    let mut json = serde_json::to_value(&status).unwrap();
    assert_eq!(serde_json::from_value::<ClusterStatus>(json.clone()).unwrap(), status);
    json["members"] = [json["members"][1].clone(), json["members"][2].clone()].into();
    let drive = serde_json::json!({
        "path": "drive", "id": "03030303-0303-0303-0303-030303030303", "state": "active",
        "free_bytes": 1000, "full": false, "written_bytes": 20, "moved_bytes": 7,
        "corruptions": 1, "capacity_bytes": 2000, "rebuilt_percent": null, "reads": 0,
        "fullest_shard_percent": 60, "usable_bytes": 800, "streams": 3, "stream_limit": 8,
    });
    let expected = serde_json::json!({
        "epoch": 5, "tail": 99, "healthy": true, "writable": true, "warnings": [],
        "format": milonga_protocol::wire::FORMAT, "why": "", "replicated": true, "scrubbed": 0,
        "space": null, "layout_bytes": Mock::new().layout.encoded_len(), "layout_limit_bytes": 262144,
        "rebuild_rate": null, "rebuild_lacks_room": false,
        "extents": [{ "start": 0, "end": null, "chains": [{
            "drives": ["03030303-0303-0303-0303-030303030303", "04040404-0404-0404-0404-040404040404"],
            "joining": [], "racks": [],
        }] }],
        "members": [
            { "role": "sequencer", "address": "host2:1", "pid": 2, "state": "standby",
              "version": "1", "rack": null },
            { "role": "node", "address": "host3:1", "pid": 3, "state": "active", "version": "1",
              "rack": null, "drives": [drive] },
        ],
    });
    assert_eq!(json, expected);
}

#[tokio::test(start_paused = true)]
async fn the_latest_layout_wins_over_the_seeds() {
    let mock = Mock { behind: [1, 2, HEAD, SPARE].map(at).into(), ..Mock::new() };
    assert_eq!(mock.status().await.epoch, EPOCH);
}

#[tokio::test(start_paused = true)]
async fn paused_servers_are_waited_for_together() {
    let mock = Mock { paused: [1, MIRROR, SPARE].map(at).into(), ..Mock::new() };
    let start = Instant::now();
    let status = mock.ask(&[1, 2]).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(2));
    assert_eq!(states(&status), [Down, Standby, Active, Down, Down]);
    assert_eq!((status.healthy, status.writable, status.members[0].pid), (false, false, None));
    assert_warns(&status, "host4:1 is down: no answer");
    assert_warns(&status, "from 0 on have as few as 1 of 2 copies");
}

#[tokio::test(start_paused = true)]
async fn without_a_sequencer_the_tail_comes_from_the_units_that_count() {
    let mut mock = Mock::new();
    mock.servers.remove(&at(1));
    mock.layout.members[2].state = MemberState::Evicted { base: Offset(25) };
    let status = mock.status().await;
    assert_eq!((status.tail, status.replicated, status.healthy), (Offset(40), true, false));
    assert_eq!(states(&status), [Down, Standby, Active, Active, Down]);
    mock.layout.base = Offset(45);
    assert_eq!(mock.status().await.tail, Offset(45));
}

#[tokio::test(start_paused = true)]
async fn a_restarted_sequencer_or_a_halt_is_not_writable() {
    let mut restarted = Mock::new();
    restarted.server(1).process = ProcessId::from_bytes([9; 16]);
    let status = restarted.status().await;
    assert_eq!((status.writable, status.members[0].state), (false, Standby));

    let mut full = Mock::new();
    full.layout.halt = Some(Halt::Full);
    let status = full.status().await;
    assert!(!status.writable && !status.healthy && status.replicated);
    assert_warns(&status, "the log is full");
}

#[tokio::test(start_paused = true)]
async fn a_full_log_is_not_writable_and_says_what_holds_the_space() {
    let mut mock = Mock::new();
    let space = Space { capacity: 900, free: 300, reserved: 100, ..Space::default() };
    mock.server(1).sequencer.as_mut().unwrap().space = Space { fullness: Fullness::Short, ..space };
    let status = mock.status().await;
    assert!(status.healthy && status.warnings[0].starts_with("space is short"));
    let expected = serde_json::json!({
        "fullness": "short", "capacity_bytes": 900, "free_bytes": 300, "reserved_bytes": 100,
        "available_bytes": 200, "held": false,
    });
    assert_eq!(serde_json::to_value(status.space).unwrap(), expected);

    mock.server(1).sequencer.as_mut().unwrap().space.fullness = Fullness::Full;
    let status = mock.status().await;
    assert!(!status.writable && !status.healthy && status.replicated);
    assert_warns(&status, "the log is full");
    assert_warns(&status, "`milonga object list` show what holds the space");
    mock.holders = Some("events\x1b[2J");
    assert_warns(&mock.status().await, "what holds the space: events [2J; trim");
}

#[tokio::test(start_paused = true)]
async fn the_limits_on_streams_and_on_the_layout_cost_the_cluster_its_health() {
    let mut mock = Mock::new();
    mock.server(SPARE).units[0].streams = 8;
    assert!(mock.status().await.healthy);
    mock.server(HEAD).units[0].streams = 8;
    let status = mock.status().await;
    assert!(!status.writable && !status.healthy);
    assert_warns(&status, "host3:1 is at its limit of 8 streams");

    let mut mock = Mock::new();
    mock.layout.members[2].path = "a".repeat(200 << 10);
    let status = mock.status().await;
    assert!(status.writable && !status.healthy);
    assert_warns(&status, "the layout has 200 of its 256 KiB");
}

#[tokio::test(start_paused = true)]
async fn a_sealed_or_silent_open_chain_is_not_writable() {
    let mut mock = Mock::new();
    mock.server(MIRROR).units[0].sealed = EPOCH;
    assert!(!mock.status().await.writable);

    mock.servers.retain(|server, _| ![HEAD, MIRROR].map(at).contains(server));
    let status = mock.status().await;
    assert!(!status.writable && status.warnings[0].contains("nothing can fail over"));
}

#[tokio::test(start_paused = true)]
async fn any_fault_of_a_serving_unit_costs_the_cluster_its_health() {
    type Fault = fn(&mut UnitStatus);
    let faults: [(Fault, &str); 6] = [
        (|unit| unit.failed = true, "has failed"),
        (|unit| unit.damaged = true, "has lost entries"),
        (|unit| unit.doubt = Doubt::Below(Offset(25)), "is in doubt"),
        (|unit| unit.epoch = Epoch(4), "is not serving"),
        (|unit| unit.sealed = EPOCH, "is not serving"),
        (|unit| unit.id = id(9), "is not a member"),
    ];
    for (fault, warning) in faults {
        for (node, healthy) in [(MIRROR, false), (SPARE, true)] {
            let mut mock = Mock::new();
            fault(&mut mock.server(node).units[0]);
            let status = mock.status().await;
            assert_eq!(status.healthy, healthy, "{warning}");
            if !healthy {
                assert_warns(&status, &format!("the drive drive on host4:1 {warning}"));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_range_is_weak_until_its_copy_is_whole() {
    let mut mock = Mock::new();
    let chain = Chain { joining: vec![id(SPARE)], ..Chain::new(vec![id(HEAD)]) };
    let weak = |start| Extent { start: Offset(start), stripe: 1, chains: vec![chain.clone()] };
    mock.layout.extents[0].start = Offset(25);
    mock.layout.extents.splice(..0, [weak(0), weak(10)]);
    let status = mock.status().await;
    assert_eq!((status.healthy, status.writable, states(&status)[4]), (false, true, Rebuilding));
    assert_eq!(
        status.warnings,
        ["offsets 0 to 24 have as few as 1 of 2 copies in service, and survive no further loss; \
          they are being copied"]
    );
    mock.layout.rebuild_rate = Some(0);
    assert_warns(&mock.status().await, "their rebuild is paused");

    mock.layout.extents.iter_mut().for_each(|extent| extent.chains[0].joining.clear());
    assert_warns(&mock.status().await, "once rebuild_delay has passed");
    [MIRROR, SPARE].into_iter().for_each(|node| mock.server(node).units[0].usable_bytes = 100);
    let status = mock.status().await;
    assert!(status.rebuild_lacks_room && status.writable);
    assert_warns(
        &status,
        "0 to 24 have as few as 1 of 2 copies in service, and survive no further loss; no drive has room",
    );
}

#[tokio::test(start_paused = true)]
async fn copies_that_share_a_rack_or_a_host_and_draining_are_told() {
    let mut mock = Mock::new();
    mock.layout.members[0].draining = true;
    mock.layout.members.iter_mut().for_each(|member| member.rack = "a".into());
    let status = mock.status().await;
    assert_warns(&status, "in the rack a");
    assert_warns(&status, "host3:1 is draining");

    let mut mock = Mock::new();
    mock.layout.members[1].node = "host3:2".parse().unwrap();
    assert_warns(&mock.status().await, "on the host host3");
    mock.layout.members.pop();
    assert!(!mock.status().await.warnings.concat().contains("on the host"));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_is_absent_is_told_from_one_that_is_new() {
    let mut mock = Mock::new();
    let refused = "host9:1: cannot connect: connection refused";
    assert_eq!(mock.ask(&[9]).await, Err(StatusError::Unreachable(refused.into())));
    mock.layout.epoch = Epoch(0);
    assert_eq!(mock.ask(&[2, 9]).await, Err(StatusError::NoLayout));
}
