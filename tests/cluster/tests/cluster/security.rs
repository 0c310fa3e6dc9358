//! Certificates, what each role may do, and what a server refuses to expose.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use milonga_client::{Error, MAX_PAYLOAD, Offset, StreamId};
use milonga_local::{ClusterOptions, Endpoint, LocalCluster};
use milonga_objects::{Config, Map, Runtime};
use milonga_protocol::tls::{Authority, Credentials, Role};
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::{
    Batch, Refusal, Request, Scan, UnitOp, Wait, Write, WriteMode, handshake,
};
use milonga_zookeeper::client::{ZkClient, ZkSession, four_letters};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::{
    Cli, Process, Site, bounded, connect, eight_threads, eventually, leave_hole, noise, read_all,
};

struct Secured {
    cluster: LocalCluster,
    cli: Cli,
}

impl Secured {
    async fn start() -> Self {
        let cluster =
            LocalCluster::start(ClusterOptions { secure: true, ..eight_threads() }).await.unwrap();
        Self { cli: Cli(cluster.cluster_file_path()), cluster }
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.cluster.directory().join("certs").join(name)
    }

    fn endpoint(&self, role: Role) -> Endpoint {
        Endpoint {
            tls: Some(Credentials::load(self.folder(role.name())).unwrap()),
            ..self.cluster.endpoint()
        }
    }
}

#[tokio::test]
async fn the_servers_hold_each_role_to_its_rights() {
    let secured = Secured::start().await;
    let layout = secured.cluster.ready().await.unwrap();
    let (epoch, unit, stream) = (layout.epoch, &layout.members[0], StreamId::named("s"));
    let of_unit = |op| (&unit.node, Request::Unit { unit: unit.id, epoch, op });
    let of_sequencer = |request| (&layout.sequencer.as_ref().unwrap().address, request);
    let (offset, below) = (Offset(0), Offset(1));
    let administering = [
        of_unit(UnitOp::Seal),
        of_unit(UnitOp::Install(layout.clone())),
        of_unit(UnitOp::Trim { stream: None, below }),
        of_unit(UnitOp::Discard(vec![offset..below])),
        of_unit(UnitOp::Cover(offset..below)),
        of_unit(UnitOp::Audit(Default::default())),
        of_unit(UnitOp::Note(milonga_protocol::wire::ScrubNote::Bookmark(Default::default()))),
        of_sequencer(Request::Announce(layout.clone())),
    ];
    let epoch = layout.epoch_id();
    let writing = [
        of_sequencer(Request::Tokens {
            epoch,
            count: 1,
            streams: Default::default(),
            load: Default::default(),
        }),
        of_unit(UnitOp::Write(Write::new(WriteMode::Propose, Batch::junk(offset..below)))),
        of_unit(UnitOp::Trim { stream: Some(stream), below }),
    ];
    let tail = |stream| Request::Tail { epoch, stream, from: offset, wait: Wait::NONE };
    let reading = [
        of_unit(UnitOp::Confirm),
        of_unit(UnitOp::Read { offset, wait: Wait::NONE }),
        of_unit(UnitOp::Scan(Scan::new(offset..below, 4096))),
        of_unit(UnitOp::List { range: offset..below, stream: None }),
        of_sequencer(tail(Some(stream))),
        of_sequencer(Request::RequestFill(offset..below)),
    ];
    let monitoring = [
        of_sequencer(Request::Status),
        of_sequencer(Request::Reports),
        of_sequencer(tail(None)),
        of_unit(UnitOp::Gaps(offset..below)),
    ];
    let levels = [&monitoring[..], &reading, &writing, &administering];
    let roles = [Role::ZkClient, Role::Monitor, Role::Reader, Role::Client];
    for (allowed, role) in roles.into_iter().enumerate() {
        // It greets as a controller, which must gain it nothing.
        let dialer =
            Dialer { role: handshake::ConnectionRole::Control, ..secured.endpoint(role).dialer() };
        for (level, calls) in levels.into_iter().enumerate() {
            for (server, request) in calls {
                let reply = dialer.peer((*server).clone()).call(request.clone()).await;
                let is_forbidden = reply.as_ref().is_err_and(|error| error.is(&Refusal::Forbidden));
                assert_eq!(
                    (reply.is_ok(), is_forbidden),
                    (level < allowed, level >= allowed),
                    "{role}: {request:?}"
                );
            }
        }
    }
    assert_eq!(secured.cluster.ready().await.unwrap().epoch, layout.epoch);
    secured.cli.run("log trim 1 --tls certs/client").await.fails(3, "takes an admin's certificate");
    secured.cli.run("log trim 1 --tls certs/admin").await.ok();
}

#[tokio::test]
async fn a_reader_writes_nothing_and_gets_past_a_dead_writers_hole() {
    let secured = Secured::start().await;
    let (writing, stream) = (secured.endpoint(Role::Client), StreamId::named("s"));
    let (writer, reader) =
        (connect(&writing).await, connect(&secured.endpoint(Role::Reader)).await);
    let mut expected = Vec::new();
    for size in [0, 4096, MAX_PAYLOAD] {
        leave_hole(&writing, &[stream]).await;
        let payload = noise(1, size);
        expected.push((writer.multiappend(&[stream], payload.clone()).await.unwrap(), payload));
    }
    assert!(read_all(reader.read_stream(stream, None)).await == expected);
    assert!(matches!(reader.append("x").await, Err(Error::Denied(_))));
    assert!(matches!(reader.trim_stream(stream, Offset(1)).await, Err(Error::Denied(_))));

    let runtime = Runtime::new(writer.clone(), Config::default());
    let [from, to]: [Map<u8, u8>; 2] =
        [runtime.open("from").await.unwrap(), runtime.open("to").await.unwrap()];
    from.put(&1, &2).await.unwrap();
    runtime.transact(async |tx| from.move_in(tx, &1, &to).await).await.unwrap();
    runtime.close().await;
    let (runtime, tail) = (
        Runtime::new(reader, Config::default().checkpoint_after(1)),
        writer.check().await.unwrap(),
    );
    let to: Map<u8, u8> = runtime.open("to").await.unwrap();
    assert_eq!(to.get(&1).await, Ok(Some(2)));
    assert!(matches!(to.put(&1, &3).await, Err(milonga_objects::Error::Log(Error::Denied(_)))));
    runtime.close().await;
    assert_eq!(writer.check().await, Ok(tail));

    secured.cli.run("queue push jobs one").await.ok();
    for command in [
        "queue work jobs --until-empty --tls certs/reader -- cat",
        "lock run l --tls certs/reader -- true",
    ] {
        secured.cli.run(command).await.fails(3, "permission denied");
    }
}

#[tokio::test]
async fn a_monitor_sees_the_status_and_no_data() {
    let secured = Secured::start().await;
    let (cli, monitor) = (&secured.cli, secured.endpoint(Role::Monitor));
    let host = Runtime::new(connect(&secured.endpoint(Role::Client)).await, Config::default());
    let map: Map<u8, u8> = host.open("m").await.unwrap();
    map.put(&1, &2).await.unwrap();

    let ran = cli.run("status --wait 60s --json --tls certs/monitor").await;
    ran.fails(0, "gateways are left out");
    assert!(ran.json()["tail"].as_u64() > Some(0));
    assert_eq!(ran.json()["warnings"], cli.run("status --json").await.json()["warnings"]);
    for command in ["log read 0", "log cat", "log append", "map get m 1", "object list"] {
        cli.run(&format!("{command} --tls certs/monitor")).await.fails(3, "permission denied");
    }

    // A host greets only those whom it admits.
    let server = host.listen("127.0.0.1:0").await.unwrap();
    for (role, is_admitted) in [(Role::Reader, true), (Role::Monitor, false)] {
        let (tls, address) = (secured.endpoint(role).tls.unwrap(), server.address());
        let socket = TcpStream::connect(address).await.unwrap();
        let mut socket = tls.connect_to_host(&address.parse().unwrap(), socket).await.unwrap();
        assert_eq!(bounded("a greeting", socket.read_u8()).await.is_ok(), is_admitted, "{role}");
    }

    let mut gateway = Process::spawn(&mut cli.command("zk --listen 127.0.0.1:0 --stop-with-stdin"));
    let address = gateway.line().await.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    let reader = secured.endpoint(Role::Reader).dialer();
    assert_eq!(four_letters(&reader, &address, "ruok").await.unwrap(), "imok");
    assert_eq!(four_letters(&monitor.dialer(), &address, "ruok").await.unwrap_or_default(), "");
    for dialer in [reader, monitor.dialer()] {
        let socket = dialer.connect(&address).await.unwrap();
        assert!(ZkClient::greet(socket, ZkSession::default()).await.is_err());
    }
}

#[tokio::test]
async fn a_wrong_certificate_or_none_is_told_what_is_wrong() {
    let secured = Secured::start().await;
    let (cli, server) = (&secured.cli, &secured.cluster.cluster_file().nodes[0].address);
    cli.run(&format!("log check --cluster {server}")).await.fails(3, "TLS");
    cli.run("status --tls certs/zk-client").await.fails(3, "the servers refuse this client");
    cli.run("certs init --out other").await.ok();
    cli.run("certs init --out other").await.fails(3, "keys are never replaced");
    cli.run("log check --tls other/client").await.fails(3, "another authority");
    let port = server.as_str().rsplit(':').next().unwrap();
    cli.run(&format!("log check --cluster localhost:{port} --tls certs/client"))
        .await
        .fails(3, "not valid for name");
    cli.run("log check --tls nowhere").await.fails(2, "nowhere/ca.pem");

    // It trusts the cluster, and the cluster must not trust it.
    let both = ["certs", "other"]
        .map(|it| fs::read(secured.cluster.directory().join(it).join("client/ca.pem")).unwrap());
    fs::write(secured.folder("../other/client/ca.pem"), both.concat()).unwrap();
    cli.run("log check --tls other/client").await.fails(3, "refuses this certificate");

    let authority = Authority::open(&secured.folder("authority")).unwrap();
    authority.issue(Role::Client, &[], Duration::ZERO, &secured.folder("old")).unwrap();
    eventually(async || Credentials::load(secured.folder("old")).err().ok_or("it is valid")).await;
    cli.run("log check --tls certs/old").await.fails(2, "expired");
    fs::set_permissions(secured.folder("client/key.pem"), fs::Permissions::from_mode(0o644))
        .unwrap();
    cli.run("log check --tls certs/client").await.fails(2, "chmod 600");
}

#[tokio::test]
async fn a_gateway_takes_only_clients_with_a_certificate() {
    let secured = Secured::start().await;
    let mut gateway =
        Process::spawn(&mut secured.cli.command("zk --listen 127.0.0.1:0 --stop-with-stdin"));
    let ready = gateway.line().await.unwrap();
    let (address, session) = (ready.rsplit(' ').next().unwrap(), ZkSession::default());
    let socket =
        secured.endpoint(Role::ZkClient).dialer().connect(&address.parse().unwrap()).await.unwrap();
    assert!(ZkClient::greet(socket, session.clone()).await.unwrap().is_some());
    assert!(ZkClient::connect(address, session).await.is_err());
    let has_it =
        |it: &milonga_control::MemberStatus| it.address.as_str() == address && it.version.is_some();
    secured.cli.until(|status| status.members.iter().any(has_it)).await;
}

#[tokio::test]
async fn no_server_goes_beyond_loopback_without_tls() {
    let mut site = Site::empty();
    let (sequencer, node) = (site.list_sequencer(), site.list_node(&["drive"]));
    // Each is refused before it listens or calls. No machine has this address.
    for command in [
        "node --drive drive --listen 192.0.2.1:7400".into(),
        format!("node --listen {node} --metrics 192.0.2.1:7401"),
        "zk --listen 192.0.2.1:2181".into(),
    ] {
        site.cli.run(&command).await.fails(2, "--insecure");
    }
    site.cli
        .run("node --drive drive --listen 192.0.2.1:7400 --insecure")
        .await
        .fails(3, "cannot listen");
    site.cli.run("certs init --out certs").await.ok();
    site.cli
        .run(&format!("sequencer --listen {sequencer} --tls certs/admin"))
        .await
        .fails(2, "its host's certificate");
}

#[tokio::test]
async fn a_host_has_a_share_of_connections_and_a_silent_one_is_closed() {
    let mut site = Site::empty();
    site.list_sequencer();
    let node = site.list_node(&["drive"]);
    site.format("drive").await;
    site.start_as(&node, &mut site.cli.command("node --threads 2 --max-connections-per-host 2"))
        .await;
    let dialer = site.endpoint().dialer();
    let (_first, mut silent) =
        (dialer.open(&node).await.unwrap(), TcpStream::connect(node.as_str()).await.unwrap());
    assert_eq!(bounded("the end of a handshake's time", silent.read(&mut [0])).await.unwrap(), 0);
    let second = eventually(async || dialer.open(&node).await).await;
    assert!(dialer.open(&node).await.is_err());
    drop(second);
    eventually(async || dialer.open(&node).await).await;
}
