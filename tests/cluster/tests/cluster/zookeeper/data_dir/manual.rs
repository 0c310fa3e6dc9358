//! The steps of `docs/zookeeper-moving.md`, taken from the page, under a Java client.

use std::path::Path;

use milonga_zookeeper::protocol::{Code, op};
use nix::sys::signal::Signal;
use tokio::process::Command;

use super::home::{Home, free_addresses};
use crate::support::{Process, run};
use crate::zookeeper::calls::Calls;
use crate::zookeeper::secured::kdc::{Kdc, SERVICE};
use crate::zookeeper::{QUICK_JVM, Server, Site, zookeeper_classes};

const PAGE: &str = include_str!("../../../../../../docs/zookeeper-moving.md");
const FLAGS: &str = "MILONGA_ZK_FLAGS=";

/// The lines of the page's shell blocks.
fn steps() -> impl Iterator<Item = &'static str> {
    let blocks = PAGE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.flat_map(str::lines).map(str::trim).filter(|line| !line.is_empty())
}

/// What differs between the page's two sites.
struct Secured<'a> {
    /// Which of the page's lines of flags is its own.
    nth: usize,
    /// The `Server` and `Client` sections.
    jaas: String,
    /// Lines of `zoo.cfg`.
    settings: &'a str,
    kdc: Option<&'a Kdc>,
    /// Whom the client's node must be for.
    identity: &'a str,
}

async fn follow_the_page(Secured { nth, jaas, settings, kdc, identity }: Secured<'_>) {
    let [address] = free_addresses(10 + nth as u8);
    let provider = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider";
    let mut home = Home::new(address, &format!("{provider}\n{settings}"));
    let [jaas, hosts] =
        [("jaas.conf", &*jaas), ("hosts", "127.0.0.1 localhost\n")].map(|(name, text)| {
            let path = home.data().with_file_name(name);
            std::fs::write(&path, text).unwrap();
            path.display().to_string()
        });
    home.java_flags = vec![
        format!("-Djava.security.auth.login.config={jaas}"),
        format!("-Djdk.net.hosts.file={hosts}"),
        "-Dzookeeper.fips-mode=false".into(),
    ];
    home.java_flags.extend(kdc.into_iter().flat_map(Kdc::java_flags));
    let (site, zookeeper) = tokio::join!(Site::start(), home.start());

    let mut java = Command::new("java");
    java.args(QUICK_JVM).args(&home.java_flags).arg("-cp");
    java.arg(format!("/usr/share/java/slf4j-nop.jar:{}", zookeeper_classes()));
    java.arg(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/zookeeper/data_dir/Member.java"),
    );
    let (mut member, mut version) = (Process::spawn(java.arg(address.to_string())), 0);
    let mut check = async |member: &mut Process, server: &Server| {
        member.feed("\n");
        version += 1;
        assert_eq!(member.line().await, Some(format!("mine, for {identity}, version {version}")));
        let stranger = server.client().await.read(op::GET_DATA, "/active", false).reply().await;
        assert_ne!(stranger.code, Code::OK);
    };
    check(&mut member, &zookeeper).await;

    let here = |line: &str| {
        line.replace("/var/lib/zookeeper", home.data().to_str().unwrap())
            .replace("/srv/zookeeper", home.logs().to_str().unwrap())
            .replace("/etc/zookeeper/jaas.conf", &jaas)
            .replace("10.0.0.1:2181", &address.to_string())
    };
    let flags = here(steps().filter_map(|line| line.strip_prefix(FLAGS)).nth(nth).unwrap());
    let (mut server, mut started) = (Some(zookeeper), Vec::new());
    for line in steps().filter(|line| !line.starts_with(FLAGS)).map(here) {
        match line.split_once(' ').unwrap() {
            ("milonga", arguments) => _ = site.cli.run(arguments).await.ok(),
            ("mv", paths) => _ = run(Command::new("mv").args(paths.split(' ')), b"").await.ok(),
            // Everything here runs as one user.
            ("chown", arguments) => {
                assert!(Path::new(arguments.rsplit(' ').next().unwrap()).exists())
            }
            ("systemctl", "stop zookeeper" | "stop milonga-zk") => {
                server.take().unwrap().process.stop().await;
            }
            ("systemctl", unit @ ("start zookeeper" | "start milonga-zk")) => {
                let mut gateway = site.gateway_command(flags.trim_matches('"'));
                gateway.envs(kdc.into_iter().flat_map(Kdc::env));
                // A ZooKeeper that is starting can leave a connection unanswered, and this client
                // would wait minutes for it.
                member.signal(Signal::SIGSTOP);
                let new = match unit {
                    "start zookeeper" => home.start().await,
                    _ => Server::gateway(&mut gateway).await,
                };
                member.signal(Signal::SIGCONT);
                check(&mut member, server.insert(new)).await;
                started.push(unit.to_owned());
            }
            _ => panic!("the page has a step that this test cannot take: {line}"),
        }
    }
    assert_eq!(started, ["start milonga-zk", "start zookeeper"]);
}

#[tokio::test]
async fn a_site_with_passwords_moves_in_and_back_out() {
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule required";
    let jaas = format!(
        "Server {{ {module} user_kafka=\"secret\"; }};\n\
         Client {{ {module} username=\"kafka\" password=\"secret\"; }};\n"
    );
    let settings = "sessionRequireClientSASLAuth=true";
    follow_the_page(Secured { nth: 0, jaas, settings, kdc: None, identity: "sasl:kafka" }).await;
}

#[tokio::test]
async fn a_site_with_kerberos_moves_in_and_back_out() {
    let kdc = Kdc::start(&["hdfs/nn1"]).await;
    let jaas = kdc.jaas("Server", SERVICE) + &kdc.jaas("Client", "hdfs/nn1");
    let settings = "kerberos.removeHostFromPrincipal=true\nkerberos.removeRealmFromPrincipal=true";
    follow_the_page(Secured { nth: 1, jaas, settings, kdc: Some(&kdc), identity: "sasl:hdfs" })
        .await;
}
