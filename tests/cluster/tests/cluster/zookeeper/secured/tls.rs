//! TLS under a site's own authority, whose certificates OpenSSL makes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use milonga_control::MemberStatus;
use milonga_local::ClusterOptions;
use milonga_objects::namespace::Identity;
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::{Dialer, Socket};
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_zookeeper::client::{ZkClient, ZkSession};
use serde_json::{Value, json};
use tokio::process::Command;

use super::super::{LONG, Server, Site};
use super::clients::{GUARDED, Java, Kazoo, REFUSED};
use super::{Files, check_ids, create_for, property};
use crate::support::{bounded, eventually, one_thread, run};

const NETTY: &str = "org.apache.zookeeper.server.NettyServerCnxnFactory";
const SERVER: &str =
    "subjectAltName=DNS:localhost,IP:127.0.0.1,IP:127.0.0.21\nextendedKeyUsage=serverAuth";
const NO_SESSION: &str = "no session";
/// Subjects as OpenSSL takes them, the kinds of string that it may use, and Java's spelling.
const SUBJECTS: [(&str, &str, &str); 5] = [
    ("/C=AR/O=Example/CN=kafka", "utf8only", "CN=kafka,O=Example,C=AR"),
    (
        r#"/DC=test/ST=a,b;c/L=\+<x>=y/street=#1 "a\\b"/OU=  both /CN=ñandú 鳥"#,
        "utf8only",
        r#"CN=ñandú 鳥,OU=\ \ both\ ,STREET=\#1 \"a\\b\",L=\+\<x\>\=y,ST=a\,b\;c,DC=test"#,
    ),
    (
        "/serialNumber=7/emailAddress=a@b.test/UID=ana+CN=z",
        "utf8only",
        "CN=z+UID=ana,1.2.840.113549.1.9.1=#16086140622e74657374,2.5.4.5=#130137",
    ),
    ("/O=Printable/CN=t_61", "default", "CN=t_61,O=Printable"),
    ("/CN=root", "default", "CN=root"),
];

/// An authority, in whose folder are those that it issues.
struct Authority(Files);

impl Authority {
    async fn new() -> Self {
        let new = Self(Files::new());
        new.openssl(new.0.0.path(), "/CN=Site", "default", "basicConstraints=CA:TRUE", &[]).await;
        new
    }

    /// A folder for a gateway or kazoo, with `both.pem` for Java.
    async fn issue(&self, name: &str, subject: &str, strings: &str, extensions: &str) -> PathBuf {
        let folder = self.0.path(name);
        fs::create_dir(&folder).unwrap();
        let signer = ["-CA", "../cert.pem", "-CAkey", "../key.pem"];
        let extensions = format!("basicConstraints=CA:FALSE\n{extensions}");
        self.openssl(&folder, subject, strings, &extensions, &signer).await;
        fs::copy(self.0.path("cert.pem"), folder.join("ca.pem")).unwrap();
        join(&[folder.join("key.pem"), folder.join("cert.pem")], &folder.join("both.pem"));
        folder
    }

    async fn openssl(
        &self,
        at: &Path,
        subject: &str,
        strings: &str,
        extensions: &str,
        signer: &[&str],
    ) {
        let settings = format!(
            "[req]\ndistinguished_name=none\nx509_extensions=own\nstring_mask={strings}\n\
             [none]\n[own]\n{extensions}\n"
        );
        let usual = "req -x509 -days 2 -utf8 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
                     -keyout key.pem -out cert.pem -config";
        let mut openssl = Command::new("openssl");
        openssl.current_dir(at).args(usual.split(' ')).arg(self.0.write("openssl.cnf", &settings));
        run(openssl.args(["-subj", subject]).args(signer), b"").await.ok();
    }

    /// The settings of a Java client that trusts it, and perhaps shows a folder's certificate.
    fn java(&self, folder: Option<&Path>) -> Vec<String> {
        let mut settings = vec![
            "client.secure=true".into(),
            "clientCnxnSocket=org.apache.zookeeper.ClientCnxnSocketNetty".into(),
            format!("ssl.trustStore.location={}", self.0.path("cert.pem").display()),
        ];
        settings
            .extend(folder.map(|it| format!("ssl.keyStore.location={}/both.pem", it.display())));
        settings
    }

    fn kazoo(&self, folder: Option<&Path>) -> Value {
        let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.map(|it| it.join(name)));
        json!({ "use_ssl": true, "ca": self.0.path("cert.pem"), "certfile": certificate, "keyfile": key })
    }
}

fn join(parts: &[PathBuf], whole: &Path) {
    fs::write(whole, Vec::from_iter(parts.iter().flat_map(|it| fs::read(it).unwrap()))).unwrap();
}

async fn gateway(site: &Site, folder: &Path, flags: &str) -> Server {
    Server::gateway(site.gateway_command(flags).arg("--client-tls").arg(folder)).await
}

/// Asks for a session as one of Milonga's own programs would.
async fn dial(gateway: &Server, folder: &Path) -> io::Result<Option<ZkClient<Box<dyn Socket>>>> {
    let tls = Credentials::load(folder).unwrap();
    let dialer = Dialer::new(ConnectionRole::Client, None).with_tls(Some(tls));
    let socket = dialer.connect(&gateway.address.parse().unwrap()).await?;
    ZkClient::greet(socket, ZkSession { timeout: LONG, ..ZkSession::default() }).await
}

/// Waits until `status` has had an answer from a gateway.
async fn is_listed(site: &Site, gateway: &Server) {
    let is_it = |it: &MemberStatus| it.address.as_str() == gateway.address && it.version.is_some();
    site.cli.until(|status| status.members.iter().any(is_it)).await;
}

#[tokio::test]
async fn subjects_are_spelt_as_at_zookeeper() {
    let (site, authority) = tokio::join!(Site::start(), Authority::new());
    let mut java = Java::start(&authority.0.java_flags());
    let folder = authority.issue("server", "/CN=zookeeper", "default", SERVER).await;
    let mut flags = authority.0.java_flags();
    flags.extend([
        format!("-Dzookeeper.serverCnxnFactory={NETTY}"),
        "-Dzookeeper.client.portUnification=true".into(),
        "-Dzookeeper.ssl.clientAuth=want".into(),
        "-Dzookeeper.X509AuthenticationProvider.superUser=CN=root".into(),
        "-Dzookeeper.authProvider.1=org.apache.zookeeper.server.auth.X509AuthenticationProvider"
            .into(),
        property("zookeeper.ssl.keyStore.location", folder.join("both.pem")),
        property("zookeeper.ssl.trustStore.location", folder.join("ca.pem")),
    ]);
    let gateway = gateway(&site, &folder, "--plain --client-auth want --super-x509 CN=root");
    let servers = <[_; 2]>::from(tokio::join!(Server::zookeeper_with(&flags), gateway));

    for server in &servers {
        create_for(&mut server.client().await, GUARDED, Identity::x509(SUBJECTS[0].2)).await;
        let outcome = java.log_in(server, &authority.java(None)).await;
        assert_eq!(outcome, "nobody cannot read, and is ip:127.0.0.1");
        let odd = ["", "cn=a; O = b", r#"CN="a,b""#, "OID.2.5.4.3=a+EMAILADDRESS=b"];
        let good = [odd.as_slice(), &SUBJECTS.map(|(.., spelling)| spelling)].concat();
        check_ids(server, Identity::x509, &good, &["kafka", "CN=a,b", "CN=a,", "NAME=a", "CN=\"a"])
            .await;
    }
    for (place, (subject, strings, spelling)) in SUBJECTS.into_iter().enumerate() {
        let folder = authority.issue(&place.to_string(), subject, strings, "").await;
        let (access, privilege) = match spelling {
            "CN=root" => ("reads", "super: "),
            _ => (if place == 0 { "reads" } else { "cannot read" }, ""),
        };
        let expected =
            format!("x509:{spelling} {access}, and is ip:127.0.0.1 {privilege}x509:{spelling}");
        for server in &servers {
            assert_eq!(java.log_in(server, &authority.java(Some(&folder))).await, expected);
        }
    }
}

#[tokio::test]
async fn a_client_shows_what_the_port_asks_for() {
    let (site, authority, stranger) =
        tokio::join!(Site::start(), Authority::new(), Authority::new());
    let jaas = authority.0.write(
        "jaas.conf",
        "Server { M required user_ana=secret; }; Client { \
         org.apache.zookeeper.server.auth.DigestLoginModule required username=ana password=secret; };",
    );
    let flags =
        [authority.0.java_flags(), vec![property("java.security.auth.login.config", &jaas)]];
    let (mut java, mut kazoo) = (Java::start(&flags.concat()), Kazoo::start(&mut Kazoo::command()));
    let server = authority.issue("server", "/CN=zookeeper", "default", SERVER).await;
    let ana = authority.issue("ana", "/CN=ana", "default", "").await;
    let impostor = stranger.issue("ana", "/CN=ana", "default", "").await;
    create_for(&mut site.gateway("").await.client().await, GUARDED, Identity::x509("CN=ana")).await;

    let mutual = gateway(&site, &server, "").await;
    assert_eq!(kazoo.log_in(&mutual, authority.kazoo(Some(&ana))).await, "x509:CN=ana reads");
    let outcome = java.log_in(&mutual, &authority.java(Some(&ana))).await;
    assert_eq!(outcome, "x509:CN=ana reads, and is ip:127.0.0.1 x509:CN=ana");
    for folder in [None, Some(&*impostor)] {
        assert_eq!(java.log_in(&mutual, &authority.java(folder)).await, NO_SESSION);
    }
    assert!(ZkClient::connect(&mutual.address, ZkSession::default()).await.is_err());
    is_listed(&site, &mutual).await;
    let with_sasl =
        |folder| [authority.java(folder), vec!["sasl.clientconfig=Client".into()]].concat();
    assert_eq!(java.log_in(&mutual, &with_sasl(Some(&ana))).await, REFUSED);

    // With TLS on the server's side alone, there need be no authority.
    fs::remove_file(server.join("ca.pem")).unwrap();
    let mut one_way = site.gateway_command("--client-auth none");
    let one_way =
        Server::gateway(one_way.arg("--jaas").arg(jaas).arg("--client-tls").arg(server)).await;
    for folder in [None, Some(&*ana)] {
        assert_eq!(kazoo.log_in(&one_way, authority.kazoo(folder)).await, "nobody cannot read");
    }
    let outcome = java.log_in(&one_way, &with_sasl(None)).await;
    assert_eq!(outcome, "sasl:ana cannot read, and is ip:127.0.0.1 sasl:ana");
}

#[tokio::test]
async fn neither_authority_gives_rights_under_the_other() {
    let secure = ClusterOptions { secure: true, ..one_thread() };
    let (site, authority, next) =
        tokio::join!(Site::start_with(secure), Authority::new(), Authority::new());
    let own = site.cluster.directory().join("certs/admin");
    let server = authority.issue("server", "/CN=zookeeper", "default", SERVER).await;
    let gateway = gateway(&site, &server, "").await;
    is_listed(&site, &gateway).await;

    // It trusts the cluster, and claims the highest role.
    let role = "subjectAltName=URI:urn:milonga:role:admin";
    let claimant = authority.issue("claimant", "/CN=admin", "default", role).await;
    join(&[own.join("ca.pem"), claimant.join("ca.pem")], &claimant.join("ca.pem"));
    let mut write = site.cli.command("map put stock coffee 0 --tls");
    run(write.arg(&claimant), b"").await.fails(3, "refuse");
    for folder in [&claimant, &own] {
        assert!(bounded("a refusal", dial(&gateway, folder)).await.is_err());
    }

    // To other clients the port is the site's, and it follows its folder.
    let mut client = Command::new("openssl");
    client.current_dir(&claimant).args(["s_client", "-connect", &gateway.address]);
    client
        .args("-cert cert.pem -key key.pem -CAfile ca.pem -verify_return_error -quiet".split(' '));
    assert_eq!(run(&mut client, b"ruok").await.stdout, b"imok");
    fs::copy(next.0.path("cert.pem"), server.join("ca.pem")).unwrap();
    eventually(async || {
        let ran = run(&mut client, b"ruok").await;
        if ran.stderr.contains("alert") && ran.stdout.is_empty() { Ok(()) } else { Err(ran.stderr) }
    })
    .await;
}

#[tokio::test]
async fn a_revoked_clients_connection_ends() {
    // To a cluster without TLS, an authority that `certs` makes is a site's like any other.
    let site = Site::start().await;
    for command in [
        "init --out site",
        "issue --authority site/authority --role server --host 127.0.0.1 --out server",
        "issue --authority site/authority --role zk-client --out ana",
    ] {
        site.cli.run(&format!("certs {command}")).await.ok();
    }
    let folder = |name| site.cluster.directory().join(name);
    let gateway = gateway(&site, &folder("server"), "").await;
    let mut client = bounded("a session", dial(&gateway, &folder("ana"))).await.unwrap().unwrap();

    site.cli.run("certs revoke --authority site/authority ana").await.ok();
    fs::copy(folder("site/authority/crl.pem"), folder("server/crl.pem")).unwrap();
    assert!(bounded("the end", client.receive()).await.is_err());
    assert!(bounded("a refusal", dial(&gateway, &folder("ana"))).await.is_err());
}
