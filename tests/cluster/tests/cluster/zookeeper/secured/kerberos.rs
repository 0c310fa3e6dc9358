//! SASL with Kerberos.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;

use milonga_objects::namespace::Identity;
use milonga_zookeeper::protocol::{Code, Put, op};
use nix::libc::O_NONBLOCK;
use serde_json::json;
use tokio::process::Command;

use super::super::calls::{Calls, PERSISTENT};
use super::super::{Server, Site};
use super::clients::{GUARDED, Java, Kazoo, REFUSED};
use super::kdc::{Kdc, SERVICE};
use super::{Files, create_for, property, sasl_flags};
use crate::support::{eventually, run};

#[tokio::test]
async fn principals_log_in_as_at_zookeeper() {
    let (site, kdc) = tokio::join!(Site::start(), Kdc::start(&["hdfs/nn1", "root", "other/host"]));
    let sections = [("Server", SERVICE), ("Hdfs", "hdfs/nn1"), ("Root", "root")];
    let mut jaas = sections.map(|(section, principal)| kdc.jaas(section, principal)).concat();
    jaas += "Password { org.apache.zookeeper.server.auth.DigestLoginModule required \
             username=hdfs password=secret; };";
    let files = Files::new();
    let jaas = files.write("jaas.conf", &jaas);
    let client_flags = vec![property("java.security.auth.login.config", &jaas)];
    let mut java = Java::start(&[kdc.java_flags(), client_flags].concat());
    let mut kazoo = Kazoo::command();
    kazoo.envs(kdc.env()).env("KRB5_CLIENT_KTNAME", kdc.keytab("hdfs/nn1"));
    let mut kazoo = Kazoo::start(&mut kazoo);
    let gssapi = json!({ "sasl_options": { "mechanism": "GSSAPI" } });

    let settings = [
        "kerberos.removeHostFromPrincipal=true",
        "kerberos.removeRealmFromPrincipal=true",
        "superUser=root",
    ];
    let java_flags = [kdc.java_flags(), sasl_flags(&jaas, &settings)].concat();
    let flags = "--remove-host-from-principal --remove-realm-from-principal --super-sasl root";
    let mut gateway = site.gateway_command(flags);
    gateway.envs(kdc.env()).arg("--jaas").arg(&jaas);
    let (zookeeper, gateway) =
        tokio::join!(Server::zookeeper_with(&java_flags), Server::gateway(&mut gateway));
    for server in [&zookeeper, &gateway] {
        create_for(&mut server.client().await, GUARDED, Identity::sasl("hdfs")).await;
        assert_eq!(
            java.sasl(server, "Hdfs").await,
            "sasl:hdfs reads, and is ip:127.0.0.1 sasl:hdfs"
        );
        let root = "sasl:root reads, and is ip:127.0.0.1 sasl:root super:";
        assert_eq!(java.sasl(server, "Root").await, root);
    }
    assert_eq!(kazoo.log_in(&gateway, gssapi.clone()).await, "sasl:hdfs reads");
    assert_eq!(java.sasl(&gateway, "Password").await, REFUSED);

    // It has only a keytab, and that of another service until the file is replaced.
    let keytab = site.cluster.directory().join("keytab");
    fs::copy(kdc.keytab("other/host"), &keytab).unwrap();
    let (whole, without) = tokio::join!(site.gateway_in(&kdc, "--keytab keytab"), site.gateway(""));
    for server in [&whole, &without] {
        assert_eq!(java.sasl(server, "Hdfs").await, REFUSED);
        assert_eq!(kazoo.log_in(server, gssapi.clone()).await, REFUSED);
    }
    fs::copy(kdc.keytab(SERVICE), &keytab).unwrap();
    assert_eq!(kazoo.log_in(&whole, gssapi).await, "sasl:hdfs/nn1@EXAMPLE.TEST cannot read");

    let mut absent = site.gateway_command("--keytab keytab --principal other/host");
    run(absent.envs(kdc.env()), b"").await.fails(3, "other/host@EXAMPLE.TEST");
}

#[tokio::test]
async fn a_login_that_blocks_holds_up_no_other_client() {
    let (site, kdc) = tokio::join!(Site::start(), Kdc::start(&[]));
    let keytab = site.cluster.directory().join("keytab");
    fs::copy(kdc.keytab(SERVICE), &keytab).unwrap();
    let gateway = site.gateway_in(&kdc, "--keytab keytab --threads 1").await;
    // The library reads this for as long as it is held open.
    fs::remove_file(&keytab).unwrap();
    run(Command::new("mkfifo").arg(&keytab), b"").await.ok();

    let mut blocked = gateway.client().await;
    blocked.send(op::SASL, |out| out.buffer(Some(b"\x60 is how a ticket starts")));
    blocked.flush().await.unwrap();
    let open = async || File::options().write(true).custom_flags(O_NONBLOCK).open(&keytab);
    let held = eventually(open).await;
    gateway.client().await.create("/meanwhile", b"", PERSISTENT).ok().await;

    fs::remove_file(&keytab).unwrap();
    drop(held);
    assert_eq!(blocked.reply().await.code, Code::AUTH_FAILED);
}
