//! A real ZooKeeper whose files and address outlast its process.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use milonga_objects::namespace::Identity;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Process, SCRATCH, eventually};
use crate::zookeeper::{QUICK_JVM, Server, four_letters, zookeeper_classes};

/// The credentials that no ACL binds.
pub(super) const SUPER: &str = "super:secret";

/// Addresses whose ports stay free, if no other test has this `host`.
pub(super) fn free_addresses<const N: usize>(host: u8) -> [SocketAddr; N] {
    let listeners = [(); N].map(|()| TcpListener::bind((Ipv4Addr::new(127, 0, 22, host), 0)));
    listeners.map(|listener| listener.unwrap().local_addr().unwrap())
}

pub(super) struct Home {
    directory: TempDir,
    pub(super) address: SocketAddr,
    /// Further lines of `zoo.cfg`. ZooKeeper takes a key that it does not know as the property
    /// `zookeeper.KEY`.
    pub(super) settings: String,
    pub(super) java_flags: Vec<String>,
}

impl Home {
    pub(super) fn new(address: SocketAddr, settings: &str) -> Self {
        let directory = tempfile::tempdir_in(SCRATCH).unwrap();
        let home = Self { directory, address, settings: settings.into(), java_flags: Vec::new() };
        [home.data(), home.logs()].iter().for_each(|path| std::fs::create_dir(path).unwrap());
        home
    }

    pub(super) fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.directory.path().join("logs")
    }

    /// The flags that name its directories.
    pub(super) fn flags(&self) -> String {
        format!("--data-dir {} --data-log-dir {}", self.data().display(), self.logs().display())
    }

    /// Its snapshots or its logs, earliest first.
    pub(super) fn files(&self, prefix: &str) -> Vec<PathBuf> {
        let folder = if prefix == "log" { self.logs() } else { self.data() }.join("version-2");
        let mut files = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
        files.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix));
        files.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        files
    }

    /// Returns once it serves. It never sweeps, and does not wait for its disk.
    pub(super) async fn start(&self) -> Server {
        let (data, logs, file) = (self.data(), self.logs(), self.directory.path().join("zoo.cfg"));
        let (host, port, superuser) =
            (self.address.ip(), self.address.port(), Identity::digest(SUPER));
        let settings = format!(
            "dataDir={}\ndataLogDir={}\nclientPortAddress={host}\nclientPort={port}\n\
             maxSessionTimeout=600000\nadmin.enableServer=false\nforceSync=no\npreAllocSize=64\n\
             extendedTypesEnabled=true\ntickTime=2000\ninitLimit=30\nsyncLimit=30\n\
             DigestAuthenticationProvider.superDigest={}\n{}\n",
            data.display(),
            logs.display(),
            superuser.id,
            self.settings
        );
        std::fs::write(&file, settings).unwrap();
        let classes = zookeeper_classes();
        let mut java = Command::new("java");
        java.args(QUICK_JVM)
            .args(&self.java_flags)
            .arg("-Dznode.container.checkIntervalMs=3600000");
        java.args(["-cp", &classes, "org.apache.zookeeper.server.quorum.QuorumPeerMain"]).arg(file);
        let (process, address) =
            (Process::spawn(java.stderr(Stdio::null())), self.address.to_string());
        eventually(async || {
            let summary = four_letters(&address, "srvr");
            match tokio::time::timeout(Duration::from_secs(1), summary).await {
                Ok(Ok(answer)) if answer.contains("Mode: ") => Ok(()),
                other => Err(other),
            }
        })
        .await;
        Server { address, process, _data: None }
    }
}
