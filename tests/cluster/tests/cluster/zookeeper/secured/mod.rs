//! Logins by real clients. Where ZooKeeper has the same setting, a real one must give the same.

mod clients;
mod digest_md5;
pub(super) mod kdc;
mod kerberos;
mod tls;

use std::fs;
use std::path::{Path, PathBuf};

use milonga_objects::namespace::{Grant, Identity, Rights};
use milonga_zookeeper::client::ZkClient;
use milonga_zookeeper::protocol::{Code, Put, op};
use tempfile::TempDir;

use super::Server;
use super::calls::{Calls, PERSISTENT};
use crate::support::SCRATCH;

/// A test's own files.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir_in(SCRATCH).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// Flags that keep a JVM from DNS, and from the machine's Kerberos settings.
    fn java_flags(&self) -> Vec<String> {
        let hosts = self.write("hosts", "127.0.0.1 localhost\n");
        vec![
            property("jdk.net.hosts.file", hosts),
            property("java.security.krb5.conf", self.path("krb5.conf")),
            "-Dfile.encoding=UTF-8".into(),
            // Later releases refuse DIGEST-MD5 otherwise.
            "-Dzookeeper.fips-mode=false".into(),
        ]
    }
}

fn property(name: &str, path: impl AsRef<Path>) -> String {
    format!("-D{name}={}", path.as_ref().display())
}

/// The flags of a real ZooKeeper with this JAAS file, and these settings of its own.
fn sasl_flags(jaas: &Path, settings: &[&str]) -> Vec<String> {
    let provider = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider";
    let settings = settings.iter().chain([&provider]).map(|it| format!("-Dzookeeper.{it}"));
    settings.chain([property("java.security.auth.login.config", jaas)]).collect()
}

/// Creates a node that only one identity may use.
async fn create_for(client: &mut ZkClient, path: &str, to: Identity) -> Code {
    let acl = [Grant { rights: Rights::ALL, to }];
    client.send(op::CREATE, |out| out.text(path).buffer(None).acl(&acl).int(PERSISTENT));
    client.reply().await.code
}

/// Checks which of a scheme's ids an ACL may have.
async fn check_ids(server: &Server, identity: fn(String) -> Identity, good: &[&str], bad: &[&str]) {
    let client = &mut server.client().await;
    for (number, id) in good.iter().chain(bad).enumerate() {
        let code = create_for(client, &format!("/id-{number}"), identity(id.to_string())).await;
        assert_eq!(code, if good.contains(id) { Code::OK } else { Code(-114) }, "{id}");
    }
}
