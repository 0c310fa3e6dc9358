//! MIT's key distribution centre, on loopback, with nothing of the machine's own Kerberos.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::net::TcpStream;
use tokio::process::Command;

use super::super::{Server, Site};
use super::Files;
use crate::support::{Process, eventually, run};

pub(in crate::zookeeper) const REALM: &str = "EXAMPLE.TEST";
/// The principal of every gateway and ZooKeeper.
pub(in crate::zookeeper) const SERVICE: &str = "zookeeper/127.0.0.1";

pub(in crate::zookeeper) struct Kdc {
    _process: Process,
    files: Files,
}

impl Kdc {
    /// One that knows these principals and [`SERVICE`], each of which gets a keytab.
    pub(in crate::zookeeper) async fn start(principals: &[&str]) -> Self {
        // Nothing else that a test starts listens on this address, so the port stays free.
        let address = TcpListener::bind("127.0.0.28:0").unwrap().local_addr().unwrap();
        let files = Files::new();
        let folder = files.0.path().display();
        let settings = format!(
            "[libdefaults]\ndefault_realm = {REALM}\nudp_preference_limit = 1\n\
             dns_lookup_kdc = false\ndns_lookup_realm = false\ndns_uri_lookup = false\n\
             dns_canonicalize_hostname = false\nrdns = false\nqualify_shortname = \"\"\n\
             [realms]\n{REALM} = {{\nkdc = {address}\nkdc_listen = \"\"\nkdc_tcp_listen = {address}\n\
             database_name = {folder}/database\nkey_stash_file = {folder}/stash\n}}\n\
             [logging]\ndefault = FILE:{folder}/log\n"
        );
        files.write("krb5.conf", &settings);
        let tool = |name: &str| {
            let mut tool = Command::new(format!("/usr/sbin/{name}"));
            tool.envs(env(&files));
            tool
        };
        run(tool("kdb5_util").args(["create", "-s", "-P", "master"]), b"").await.ok();
        let add = |principal: &&str| {
            let keytab = keytab(&files, principal);
            format!("addprinc -randkey {principal}\nktadd -k {keytab:?} {principal}\n")
        };
        let script = String::from_iter(principals.iter().chain([&SERVICE]).map(add));
        run(&mut tool("kadmin.local"), script.as_bytes()).await.ok();
        let process = Process::spawn(tool("krb5kdc").arg("-n").stderr(Stdio::null()));
        eventually(async || TcpStream::connect(address).await).await;
        Self { _process: process, files }
    }

    pub(in crate::zookeeper) fn keytab(&self, principal: &str) -> PathBuf {
        keytab(&self.files, principal)
    }

    /// A section of a JAAS file, for a client or a server.
    pub(in crate::zookeeper) fn jaas(&self, section: &str, principal: &str) -> String {
        format!(
            "{section} {{\n  com.sun.security.auth.module.Krb5LoginModule required\n  \
             useKeyTab=true keyTab={:?} storeKey=true useTicketCache=false\n  \
             principal=\"{principal}@{REALM}\";\n}};\n",
            self.keytab(principal)
        )
    }

    /// For a Java client, or a real ZooKeeper.
    pub(in crate::zookeeper) fn java_flags(&self) -> Vec<String> {
        let service = format!("-Dzookeeper.server.principal={SERVICE}@{REALM}");
        [self.files.java_flags(), vec![service]].concat()
    }

    /// For whatever uses MIT's library.
    pub(in crate::zookeeper) fn env(&self) -> Vec<(&'static str, OsString)> {
        env(&self.files)
    }
}

fn keytab(files: &Files, principal: &str) -> PathBuf {
    files.path(&format!("{}.keytab", principal.replace('/', "-")))
}

fn env(files: &Files) -> Vec<(&'static str, OsString)> {
    let paths = [
        ("KRB5_CONFIG", "krb5.conf"),
        ("KRB5_KDC_PROFILE", "krb5.conf"),
        ("KRB5CCNAME", "tickets"),
        ("KRB5_KTNAME", "no-keytab"),
        ("KRB5_CLIENT_KTNAME", "no-keytab"),
        ("KRB5RCACHEDIR", ""),
        ("GSS_MECH_CONFIG", "no-mechanisms"),
    ];
    paths.map(|(variable, name)| (variable, files.path(name).into())).into()
}

impl Site {
    /// A gateway in a KDC's realm.
    pub(in crate::zookeeper) async fn gateway_in(&self, kdc: &Kdc, flags: &str) -> Server {
        Server::gateway(self.gateway_command(flags).envs(kdc.env())).await
    }
}
