//! The peers: how each is found, and what it promises.

use super::processes::{RunProcesses, locate};
use super::rows::Contender;
use crate::Result;

pub(super) const NO_CLIENT: &str = "this build has no client for it; in Milonga's source, run `cargo build \
                         --release --features peers`";

/// A system that Milonga is compared with.
#[derive(Debug, PartialEq)]
pub(super) struct PeerSystem {
    pub(super) name: &'static str,
    /// How it is set up, and how what it then promises differs from what Milonga does.
    pub(super) guarantee: &'static str,
    /// Those that must be on the `PATH`.
    programs: &'static [&'static str],
    /// Those with which the first program prints the version.
    version_arguments: &'static str,
    install: &'static str,
    needs_client: bool,
}

const FIO: PeerSystem = PeerSystem {
    name: "fio",
    guarantee: "The disk alone: direct I/O on one file, with no network, checksum or index. A \
                write is durable when it ends.",
    programs: &["fio"],
    version_arguments: "--version",
    install: "`apt-get install fio`",
    needs_client: false,
};

const REDIS: PeerSystem = PeerSystem {
    name: "Redis",
    guarantee: "One counter in one server's memory, as a sequencer's is. Nothing takes over from \
                it, and it knows no epochs or streams.",
    programs: &["redis-server", "redis-benchmark"],
    version_arguments: "--version",
    install: "`apt-get install redis-server`",
    needs_client: false,
};

const VALKEY: PeerSystem = PeerSystem {
    name: "Valkey",
    guarantee: "A call counts once WAITAOF says that the primary and its replica have both synced \
                it. Readers see it before then, nothing fences or replaces the primary, and only \
                the last 10,000 entries can be read.",
    programs: &["valkey-server"],
    version_arguments: "--version",
    install: "`apt-get install valkey-server` on Debian 13, or conda-forge's valkey-server",
    needs_client: true,
};

const NATS: PeerSystem = PeerSystem {
    name: "NATS",
    guarantee: "A JetStream stream on two servers with `sync_interval: always`, which is not the \
                default, so both sync a message before it is acknowledged. Two cannot fail over.",
    programs: &["nats-server"],
    version_arguments: "--version",
    install: "2.10 or later: `apt-get install nats-server` on Debian 13, which uses /usr/sbin",
    needs_client: true,
};

const ETCD: PeerSystem = PeerSystem {
    name: "etcd",
    guarantee: "Both of two members sync their log before a reply. Two cannot fail over. An append \
                is a put, which is also indexed by its key and written again to the database.",
    programs: &["etcd"],
    version_arguments: "--version",
    install: "`apt-get install etcd-server`",
    needs_client: true,
};

const ZOOKEEPER: PeerSystem = PeerSystem {
    name: "ZooKeeper",
    guarantee: "Three servers, of which two sync their log before a reply. getData alone can be \
                stale. Its memory is the heap that a full collection leaves, and a gateway's is \
                all that is resident.",
    programs: &["java", "jcmd"],
    version_arguments: "org.apache.zookeeper.version.VersionInfoMain",
    install: "`apt-get install zookeeper default-jdk-headless`, or put its jars on the CLASSPATH",
    needs_client: true,
};

impl PeerSystem {
    /// None for a side that is Milonga's own.
    pub(super) fn of(contender: Contender) -> Option<&'static Self> {
        match contender {
            Contender::Fio(..) => Some(&FIO),
            Contender::Redis => Some(&REDIS),
            Contender::Valkey(_) => Some(&VALKEY),
            Contender::Nats(_) => Some(&NATS),
            Contender::Etcd(_) => Some(&ETCD),
            Contender::ZooKeeper(_) => Some(&ZOOKEEPER),
            _ => None,
        }
    }

    /// Its version, or else all that stands in the way of measuring it.
    pub(super) async fn version(&self, processes: &RunProcesses) -> Result<String, String> {
        let found = self.installed_version(processes).await;
        let found = found.map_err(|why| format!("{why}; to install it: {}", self.install));
        match found {
            _ if cfg!(feature = "peers") || !self.needs_client => found,
            Ok(_) => Err(NO_CLIENT.into()),
            Err(why) => Err(format!("{why}. Also, {NO_CLIENT}")),
        }
    }

    async fn installed_version(&self, processes: &RunProcesses) -> Result<String> {
        self.programs.iter().try_for_each(|program| locate(program).map(drop))?;
        let banner = processes.run(&locate(self.programs[0])?, self.version_arguments).await?;
        Ok(version_in(&banner).unwrap_or("unknown").into())
    }
}

fn version_in(banner: &str) -> Option<&str> {
    let mut numbers = banner.split(|it: char| !it.is_ascii_digit() && it != '.');
    numbers.find(|number| number.trim_matches('.').contains('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_the_first_dotted_number() {
        let banners = [
            ("fio-3.33", Some("3.33")),
            ("Valkey server v=9.1.0 sha=30d80890:0 malloc=jemalloc-5.3.0", Some("9.1.0")),
            ("nats-server: v2.15.1\n", Some("2.15.1")),
            ("Build 7. No version.", None),
        ];
        for (banner, version) in banners {
            assert_eq!(version_in(banner), version);
        }
    }
}
