//! Certificates are renewed and revoked while everything runs.

use std::fs::{self, File};
use std::time::SystemTime;

use milonga_control::Layouts;
use milonga_local::Endpoint;
use milonga_objects::{Config, Map, Runtime};
use milonga_protocol::tls::Credentials;
use milonga_protocol::wire::Address;
use milonga_zookeeper::client::{ZkClient, ZkSession};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::support::{Ledger, Process, Site, bounded, connect, eventually};

/// A sequencer and two nodes, which share the folder `tls`. They are listed, and not started.
struct Secured {
    site: Site,
    /// The sequencer's.
    metrics: Address,
}

impl Secured {
    async fn new() -> Self {
        let mut site = Site::empty();
        site.list_sequencer();
        let metrics = site.new_address();
        site.file.sequencers[0].metrics = Some(metrics.clone());
        site.file.tls = Some(site.path("tls"));
        for drive in ["head", "tail"] {
            site.list_node(&[drive]);
        }
        site.cli.run("certs init --out certs").await.ok();
        fs::create_dir(site.path("tls")).unwrap();
        let secured = Self { site, metrics };
        secured.copy(&secured.first(), "tls");
        secured
    }

    /// The folder that the servers' came from.
    fn first(&self) -> String {
        format!("certs/hosts/{}", self.metrics.host())
    }

    fn copy(&self, from: &str, to: &str) {
        for file in fs::read_dir(self.site.path(from)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), self.site.path(to).join(file.file_name())).unwrap();
        }
    }

    async fn issue(&self, role: &str, folder: &str) {
        let host = self.metrics.host();
        let flags = format!("--role {role} --host {host} --valid-for 5years --out {folder}");
        self.site.cli.run(&format!("certs issue --authority certs/authority {flags}")).await.ok();
    }

    /// Revokes, and gives the lists to these folders.
    async fn revoke(&self, what: &str, folders: &[&str]) {
        let command = format!("certs revoke --authority certs/authority {what}");
        for list in self.site.cli.run(&command).await.ok().lines().map(|it| self.site.path(it)) {
            for folder in folders {
                fs::copy(&list, self.site.path(folder).join(list.file_name().unwrap())).unwrap();
            }
        }
    }

    fn endpoint(&self, folder: &str) -> Endpoint {
        let tls = Some(Credentials::load(self.site.path(folder)).unwrap());
        Endpoint { tls, servers: self.site.file.servers(), name: None }
    }

    /// One of the sequencer's metrics, as the holder of `folder` is told it.
    async fn metric(&self, folder: &str, name: &str) -> Option<f64> {
        let mut socket = self.endpoint(folder).dialer().connect(&self.metrics).await.ok()?;
        socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").await.ok()?;
        socket.flush().await.ok()?;
        let mut page = String::new();
        bounded("the metrics", socket.read_to_string(&mut page)).await.ok()?;
        page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    async fn until(&self, name: &str, wanted: impl Fn(f64) -> bool) {
        eventually(async || {
            let value = self.metric("certs/monitor", name).await;
            value.filter(|it| wanted(*it)).ok_or((name, value))
        })
        .await;
    }
}

#[tokio::test]
async fn a_lost_folder_is_shut_out_of_every_port_and_its_connections_end() {
    let mut secured = Secured::new().await;
    secured.site.bring_up().await;
    let (site, cli) = (&secured.site, &secured.site.cli);
    secured.issue("client", "lost").await;
    let lost = secured.endpoint("lost");
    let mut gateway = Process::spawn(&mut cli.command("zk --listen 127.0.0.1:0 --stop-with-stdin"));
    let gateway: Address =
        gateway.line().await.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    let host = Runtime::new(connect(&secured.endpoint("certs/client")).await, Config::default());
    let (map, server): (Map<u8, u8>, _) =
        (host.open("m").await.unwrap(), host.listen("127.0.0.1:0").await.unwrap());
    server.offer(map.handle()).await.unwrap();

    let mut idle = Vec::new();
    for server in site.file.servers() {
        idle.push(lost.dialer().open(&server).await.unwrap());
    }
    let socket = lost.dialer().connect(&gateway).await.unwrap();
    let mut session = ZkClient::greet(socket, ZkSession::default()).await.unwrap().unwrap();
    let runtime = Runtime::new(connect(&lost).await, Config::default());
    let remote: Map<u8, u8> = runtime.open_remote("m").await.unwrap();
    assert_eq!(remote.get(&1).await, Ok(None));
    assert!(secured.metric("lost", "milonga_healthy").await.is_some());

    // The host alone is told, so the log still serves this reader.
    secured.revoke("lost", &["certs/client"]).await;
    eventually(async || match remote.get(&1).await {
        Err(error) if error.to_string().contains("refuses this certificate as revoked") => Ok(()),
        other => Err(other),
    })
    .await;

    secured.revoke("lost/cert.pem", &["tls"]).await;
    for mut socket in idle {
        assert!(bounded("the connection's end", socket.read_u8()).await.is_err());
    }
    assert!(bounded("the session's end", session.receive()).await.is_err());
    let socket = lost.dialer().connect(&gateway).await.unwrap();
    assert!(ZkClient::greet(socket, ZkSession::default()).await.is_err());
    assert_eq!(secured.metric("lost", "milonga_healthy").await, None);
    cli.run("status --tls lost").await.fails(3, "refuses this certificate as revoked");
    assert_eq!(secured.metric("certs/reader", "milonga_certificates_revoked").await, Some(1.0));
    map.put(&1, &2).await.unwrap();
}

#[tokio::test]
async fn servers_and_a_client_go_over_to_new_certificates_under_load() {
    const EXPIRY: &str = "milonga_certificate_expiry_timestamp_seconds";
    let mut secured = Secured::new().await;
    secured.site.bring_up().await;
    let ledger = Ledger::new(secured.endpoint("certs/client")).await;
    let first = secured.metric("certs/monitor", EXPIRY).await.unwrap();
    secured.issue("server", "server").await;
    secured.issue("client", "client").await;
    fs::copy(secured.site.path("certs/client/cert.pem"), secured.site.path("old.pem")).unwrap();
    let client = secured.endpoint("certs/client").tls.unwrap();
    let renew = async {
        fs::copy(secured.site.path("server/key.pem"), secured.site.path("tls/key.pem")).unwrap();
        secured.until("milonga_credentials_ok", |it| it == 0.0).await;
        secured.copy("server", "tls");
        secured.copy("client", "certs/client");
        secured.until(EXPIRY, |it| it > first).await;
        // Every connection is still of the old certificates, which are revoked once none is shown.
        secured.revoke(&secured.first(), &["certs/admin"]).await;
        secured.site.cli.run("status --wait 60s --tls certs/admin").await.ok();
        let renewed = Credentials::load(secured.site.path("client")).unwrap().expiry();
        eventually(async || (client.expiry() == renewed).then_some(()).ok_or("it is old")).await;
        secured.revoke("old.pem", &["tls", "certs/client"]).await;
        secured.until("milonga_certificates_revoked", |it| it == 2.0).await;
        eventually(async || (client.revocations() == 2).then_some(()).ok_or("no list")).await;
    };
    ledger.during(renew).await;
    ledger.verify().await;
    secured.site.cli.healthy().await;
}

#[tokio::test]
async fn a_sequencer_follows_the_revocation_the_renewal_and_the_end_of_certificates_for_etcd() {
    const STORE: &str = "milonga_layout_store_up";
    let mut secured = Secured::new().await;
    let [clients, peers] = [(); 2].map(|()| secured.site.new_address());
    let (clients, peers) = (format!("https://{clients}"), format!("http://{peers}"));
    secured.site.file.layouts = Layouts::Etcd(vec![clients.parse().unwrap()]);
    secured.site.save();
    secured.issue("server", "etcd").await;
    let mut etcd = Command::new("etcd");
    etcd.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    etcd.args(["--name", "only", "--initial-cluster", &format!("only={peers}")]);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    etcd.args([
        "--client-cert-auth",
        "--client-crl-file=etcd-crl.der",
        "--trusted-ca-file=etcd-ca.pem",
    ]);
    etcd.args(["--cert-file=etcd-cert.pem", "--key-file=etcd-key.pem", "--data-dir=../data"]);
    let log = File::create(secured.site.path("etcd.log")).unwrap();
    let _etcd = Process::spawn(etcd.current_dir(secured.site.path("etcd")).stderr(log));
    let file = secured.site.file.clone();
    let latest = async |tls: &Credentials| file.store(Some(tls)).unwrap().latest().await;
    let first = secured.endpoint(&secured.first()).tls.unwrap();
    eventually(async || latest(&first).await).await;
    secured.site.bring_up().await;
    secured.until(STORE, |it| it == 1.0).await;

    secured.revoke("etcd", &["tls"]).await;
    secured.until(STORE, |it| it == 0.0).await;
    // The lists in the new folders have the sequencer's first certificate too.
    secured.revoke(&secured.first(), &[]).await;
    for (from, to) in [("new-etcd", "etcd"), ("new-tls", "tls")] {
        secured.issue("server", from).await;
        secured.copy(from, to);
    }
    secured.until(STORE, |it| it == 1.0).await;
    assert!(latest(&first).await.is_err());

    let issue = "certs issue --authority certs/authority --role server --host";
    for (days, to, whose) in [(20, "etcd", "of etcd at"), (2, "tls", "for etcd in")] {
        let host = secured.metrics.host();
        secured
            .site
            .cli
            .run(&format!("{issue} {host} --valid-for {days}d --out {days}"))
            .await
            .ok();
        secured.copy(&days.to_string(), to);
        let status = secured.site.cli.warns(&format!("the certificate {whose}")).await;
        assert!(status.warnings[0].contains(&format!("expires within {days} days")), "{status:?}");
        assert_eq!(status.healthy, days > 7);
    }
    secured.until("milonga_healthy", |it| it == 0.0).await;
    let soon = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3 * 86_400) as f64;
    secured.until("milonga_etcd_certificate_expiry_timestamp_seconds", |it| it < soon).await;
}

#[tokio::test]
async fn a_folder_that_is_gone_is_revoked_by_its_serial_and_mistakes_revoke_nothing() {
    let secured = Secured::new().await;
    let run =
        async |it| secured.site.cli.run(&format!("certs {it} --authority certs/authority")).await;
    let list = async || -> Vec<Value> {
        run("list --json".into())
            .await
            .ok()
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    };
    fs::remove_dir_all(secured.site.path("certs/admin")).unwrap();
    secured.site.cli.run("certs init --out other").await.ok();
    for (mistake, complaint) in [
        ("certs/admin", "certs list"),
        ("certs/client other/client", "another authority"),
        ("certs/client/key.pem", "holds no certificate"),
        ("certs/client/ca.pem", "names no role"),
        ("--serial 1234", "no record"),
        ("--serial admin", "hexadecimal"),
    ] {
        run(format!("revoke {mistake}")).await.fails(2, complaint);
    }
    let admin = list().await.into_iter().find(|it| it["folder"] == "admin").unwrap();
    run(format!("revoke --serial {}", admin["serial"].as_str().unwrap())).await.ok();
    run("revoke --serial 12:34 --force".into()).await.fails(0, "revoke both");
    let revoked = list().await.into_iter().filter(|it| it["revoked"].is_string());
    assert!(revoked.map(|it| it["serial"].clone()).eq([admin["serial"].clone(), "1234".into()]));
}
