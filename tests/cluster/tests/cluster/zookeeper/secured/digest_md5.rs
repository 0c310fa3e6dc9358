//! SASL with users and passwords.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use milonga_objects::namespace::{Grant, Identity, Rights};
use milonga_zookeeper::auth::log_in;
use milonga_zookeeper::protocol::{Code, JuteReader, Put, op};
use serde_json::{Value, json};

use super::super::calls::{Calls, PERSISTENT};
use super::super::{Server, Site};
use super::clients::{GUARDED, Java, Kazoo, REFUSED};
use super::{Files, check_ids, create_for, property, sasl_flags};
use crate::support::{bounded, eventually, run};

const MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";
const RULES: &str = r"RULE:[2:$1%$2@$0](.*%nn\d@AWAY)s/(.*)%(.*)@.*/$2_$1x\$/ RULE:[1:$1@$0](.*@AWAY)s/[aW@]//g
    RULE:[1:$1@$0](.*@ODD) DEFAULT";
/// Each user, its password, and what comes of its login under those rules.
const USERS: [(&str, &str, &str); 9] = [
    ("ana", "secret", "sasl:ana reads, and is ip:127.0.0.1 sasl:ana"),
    ("josé", "contraseña", "sasl:josé cannot read, and is ip:127.0.0.1 sasl:josé"),
    ("bob", "пароль \\\" ;", "sasl:bob cannot read, and is ip:127.0.0.1 sasl:bob"),
    ("root", "toor", "sasl:root reads, and is ip:127.0.0.1 sasl:root super:"),
    ("super", "duper", "sasl:super reads, and is ip:127.0.0.1 sasl:super"),
    (
        "hdfs/nn1@AWAY",
        "a",
        "sasl:nn1_hdfsx$/nn1 cannot read, and is ip:127.0.0.1 sasl:nn1_hdfsx$/nn1",
    ),
    ("banana@AWAY", "b", "sasl:bnnAAY cannot read, and is ip:127.0.0.1 sasl:bnnAAY"),
    ("ana@ODD", "c", "sasl:ana@ODD cannot read, and is ip:127.0.0.1 sasl:ana@ODD"),
    ("ana@OTHER", "d", "sasl:ana@OTHER cannot read, and is ip:127.0.0.1 sasl:ana@OTHER"),
];

/// A JAAS file with the section `Server`, and for clients one for each user by its place, and
/// `Wrong`.
fn jaas(files: &Files) -> PathBuf {
    let users = USERS.map(|(user, password, _)| format!("\n  \"user_{user}\"=\"{password}\""));
    let client = |section: &str, user: &str, password: &str| {
        format!("{section} {{ {MODULE} username=\"{user}\" password=\"{password}\"; }};\n")
    };
    let mut text = format!("Server {{ {MODULE}{};\n}};\n", users.concat());
    for (place, (user, password, _)) in USERS.into_iter().enumerate() {
        text += &client(&format!("User{place}"), user, password);
    }
    files.write("jaas.conf", &(text + &client("Wrong", "ana", "hunter2")))
}

fn java(files: &Files) -> Java {
    let jaas = property("java.security.auth.login.config", jaas(files));
    Java::start(&[files.java_flags(), vec![jaas]].concat())
}

fn sasl(user: &str, password: &str) -> Value {
    json!({ "sasl_options": { "mechanism": "DIGEST-MD5", "username": user, "password": password } })
}

#[tokio::test]
async fn users_log_in_as_at_zookeeper() {
    let (site, files) = (Site::start().await, Files::new());
    let (mut java, mut kazoo) = (java(&files), Kazoo::start(&mut Kazoo::command()));
    let jaas = files.path("jaas.conf");
    let mut gateway = site.gateway_command("--super-sasl root --remove-realm-from-principal");
    gateway.arg("--jaas").arg(&jaas).args(["--auth-to-local", RULES]);
    let rules = format!("security.auth_to_local={RULES}");
    let settings = ["superUser=root", "kerberos.removeRealmFromPrincipal=true", &rules];
    let flags = [files.java_flags(), sasl_flags(&jaas, &settings)].concat();
    let (zookeeper, gateway) =
        tokio::join!(Server::zookeeper_with(&flags), Server::gateway(&mut gateway));

    for server in [&zookeeper, &gateway] {
        let client = &mut server.client().await;
        assert_eq!(create_for(client, GUARDED, Identity::sasl("ana")).await, Code::OK);
        for (place, (.., outcome)) in USERS.into_iter().enumerate() {
            assert_eq!(java.sasl(server, &format!("User{place}")).await, outcome);
        }
        assert_eq!(java.log_in(server, &[]).await, "nobody cannot read, and is ip:127.0.0.1");
        assert_eq!(kazoo.log_in(server, sasl("ana", "secret")).await, "sasl:ana reads");
        check_ids(
            server,
            Identity::sasl,
            &["", "a/b/c", "a/b@R", "@"],
            &["a/b/c@R", "a@b@R", "a@R/S"],
        )
        .await;

        bounded("a login", log_in(client, "ana", "secret")).await.unwrap();
        client.read(op::GET_DATA, GUARDED, false).ok().await;
        let refusal = bounded("a refusal", log_in(&mut server.client().await, "ana", "x")).await;
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}

#[tokio::test]
async fn a_client_that_is_refused_gives_up_and_its_password_is_not_logged() {
    let (site, files) = (Site::start().await, Files::new());
    let (mut java, mut kazoo) = (java(&files), Kazoo::start(&mut Kazoo::command()));
    let mut strict = site.gateway_command("--require-auth sasl");
    strict.args(["--super-digest", &Identity::digest("root:toor").id]);
    strict.arg("--jaas").arg(files.path("jaas.conf"));
    strict.env("RUST_LOG", "debug").stderr(File::create(files.path("log")).unwrap());
    let (strict, open) = tokio::join!(Server::gateway(&mut strict), site.gateway(""));
    create_for(&mut open.client().await, GUARDED, Identity::sasl("ana")).await;

    assert_eq!(java.sasl(&strict, "User0").await, USERS[0].2);
    assert_eq!(java.sasl(&strict, "Wrong").await, REFUSED);
    assert_eq!(java.log_in(&strict, &[]).await, REFUSED);
    assert_eq!(java.sasl(&open, "User0").await, REFUSED);
    assert_eq!(kazoo.log_in(&strict, sasl("ana", "secret")).await, "sasl:ana reads");
    assert_eq!(kazoo.log_in(&strict, sasl("ana", "hunter2")).await, REFUSED);
    assert_eq!(kazoo.log_in(&strict, sasl("hunter2", "ana")).await, REFUSED);
    assert_eq!(kazoo.log_in(&strict, json!({})).await, REFUSED);
    assert_eq!(kazoo.log_in(&open, sasl("ana", "secret")).await, REFUSED);

    // Nothing that follows a refused request counts.
    let mut client = strict.client().await;
    client.log_in("root:hunter2").log_in("hunter2").create("/a", b"", 0).create("/b", b"", 0);
    for code in [Code::OK, Code::OK, Code::AUTH_REQUIRED, Code::AUTH_FAILED] {
        assert_eq!(client.reply().await.code, code);
    }
    assert!(bounded("the end", client.receive()).await.is_err());

    let said = ["password for \"ana\"", "does not have", "for the superuser", "--require-auth"];
    let log = eventually(async || {
        let log = fs::read_to_string(files.path("log")).unwrap();
        if said.iter().all(|it| log.contains(it)) { Ok(log) } else { Err(log) }
    });
    let log = log.await;
    assert!(!log.contains("hunter2") && !log.contains("secret"), "{log}");
}

#[tokio::test]
async fn auth_means_every_login_so_far_and_a_new_connection_has_none() {
    let (site, files) = (Site::start().await, Files::new());
    let mut command = site.gateway_command("");
    let gateway = Server::gateway(command.arg("--jaas").arg(jaas(&files))).await;
    let mut client = gateway.client().await;
    client.log_in("ana:other").ok().await;
    assert_eq!(create_for(&mut client, "/early", Identity::creator()).await, Code::OK);
    bounded("a login", log_in(&mut client, "ana", "secret")).await.unwrap();
    // The second joins the first's update.
    let [own, named] =
        [Identity::creator(), Identity::sasl("ana")].map(|to| [Grant { rights: Rights::ALL, to }]);
    for (path, acl) in [("/late", own), ("/named", named)] {
        client.send(op::CREATE, |out| out.text(path).buffer(None).acl(&acl).int(PERSISTENT));
    }
    client.ok().await;
    client.ok().await;

    // Another gateway has only the log to go by.
    let other = Server::gateway(&mut command).await;
    let mut client = other.attach(client.session).await.unwrap();
    assert_eq!(client.set("/late", b"").reply().await.code, Code(-102));
    bounded("a login", log_in(&mut client, "ana", "secret")).await.unwrap();
    assert_eq!(client.set("/early", b"").reply().await.code, Code(-102));
    client.set("/named", b"").ok().await;
    client.send(op::GET_ACL, |out| out.text("/late"));
    let acl = JuteReader(&client.ok().await).acl().unwrap();
    let expected = [Identity::digest("ana:other"), Identity::sasl("ana")];
    assert_eq!(Vec::from_iter(acl.into_iter().map(|grant| grant.to)), expected);
}

#[tokio::test]
async fn a_gateway_does_not_start_with_settings_that_cannot_work() {
    let site = Site::start().await;
    let folder = site.cluster.directory();
    fs::write(folder.join("clients.conf"), "Server { M required username=a; };").unwrap();
    fs::write(folder.join("broken.conf"), "Server {\n M required user_a=\"b\"\n};").unwrap();
    for (flags, status, complaint) in [
        ("--require-auth SASL", 2, "without --jaas or --keytab"),
        ("--super-x509 CN=root", 2, "without --client-tls"),
        ("--principal zookeeper/host", 2, "give --keytab"),
        ("--auth-to-local RULE", 2, "neither DEFAULT"),
        ("--jaas clients.conf", 2, "neither `user_NAME` nor `keyTab`"),
        ("--jaas clients.conf --jaas-section Other", 2, "no section \"Other\""),
        ("--jaas broken.conf", 2, "broken.conf: line 3: expected"),
        ("--jaas missing.conf", 3, "cannot use missing.conf"),
        ("--client-tls missing", 3, "ca.pem"),
    ] {
        site.cli.run(&format!("zk --listen 127.0.0.1:0 {flags}")).await.fails(status, complaint);
    }
    for (flag, value, complaint) in [
        ("--super-digest", "root:hunter2", "is not USER:HASH"),
        ("--super-x509", "CN=root, O=Example", "space after a comma"),
        ("--super-x509", "", "it is empty"),
        ("--super-sasl", "", "a value is required"),
    ] {
        let ran = run(site.gateway_command("").args([flag, value]), b"").await;
        ran.fails(2, complaint);
        assert!(!ran.stderr.contains("hunter2"));
    }
}
