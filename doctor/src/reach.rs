//! Whether this machine can call every member of its cluster.

use std::io::ErrorKind;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{join, join_all};
use milonga_control::{ClusterFile, Layouts};
use milonga_tls::{Credentials, CredentialsError};
use milonga_transport::{Dialer, Failure};
use milonga_wire::Address;
use milonga_wire::handshake::Role;

use crate::Finding;

const RENEWAL_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);
/// An append takes three of these. Within a data centre one is a tenth of this, or less.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(2);
const ROUND_TRIPS: usize = 9;

/// Checks the credentials that this machine would use.
pub fn certificate(loaded: &Result<Option<Credentials>, CredentialsError>) -> Finding {
    match loaded {
        Ok(Some(tls)) => {
            let end = humantime::format_rfc3339_seconds(tls.expiry());
            let (role, revoked) = (tls.role(), tls.revocations());
            let found = format!("a certificate of the role {role}, valid until {end}; revocations: {revoked}");
            match tls.problems().first() {
                Some(problem) => Finding::ok("TLS", format!("{found}; {problem}")).warn("put the right file there"),
                None => Finding::ok("TLS", found).warn_if(
                    tls.expiry() < SystemTime::now() + RENEWAL_NOTICE,
                    "make a new folder with `milonga certs issue`, and copy its files over these",
                ),
            }
        }
        Ok(None) => Finding::ok("TLS", "not used").warn(
            "whoever reaches a port can change the log; run `milonga certs init`, and set `tls` in the cluster file",
        ),
        Err(error) => Finding::ok("TLS", error).fail("put this machine's folder from `milonga certs` there, for the user who runs this"),
    }
}

/// Calls every server, and every place that keeps layouts.
pub async fn reach(file: &ClusterFile, tls: Option<&Credentials>) -> Vec<Finding> {
    let (dialer, servers) =
        (Dialer::new(Role::Client, Some(file.id())).with_tls(tls.cloned()), file.servers());
    let servers = servers.iter().map(async |address| server(&dialer, address).await.of(address));
    let stores = file.etcd().iter().map(async |endpoint| {
        let alone = ClusterFile { layouts: Layouts::Etcd(vec![endpoint.clone()]), ..file.clone() };
        etcd(&alone, tls).await.of(&endpoint.address)
    });
    let (servers, stores) = join(join_all(servers), join_all(stores)).await;
    [servers, stores].concat()
}

async fn server(dialer: &Dialer, address: &Address) -> Finding {
    let (peer, mut fastest, mut version) =
        (dialer.peer(address.clone()), Duration::MAX, String::new());
    for _ in 0..ROUND_TRIPS {
        let start = Instant::now();
        match peer.status().await {
            Ok(status) => (fastest, version) = (fastest.min(start.elapsed()), status.version),
            Err(error) => return unreached(&error.failure),
        }
    }
    Finding::ok("reach", format!("Milonga {version} answers in {fastest:.0?}")).warn_if(
        fastest > SLOW_ROUND_TRIP,
        "an append takes three round trips; look at the network, and at the server's load",
    )
}

fn unreached(failure: &Failure) -> Finding {
    let found = Finding::ok("reach", failure);
    match failure {
        Failure::Connect(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
            found.warn("its machine answers, so start the server")
        }
        Failure::Connect(_) | Failure::Lost(_) => {
            found.fail("check its address, the routes and the firewalls")
        }
        _ => found
            .fail("give both machines the same cluster file, and certificates of one authority"),
    }
}

async fn etcd(file: &ClusterFile, tls: Option<&Credentials>) -> Finding {
    let store = match file.store(tls) {
        Ok(store) => store,
        Err(error) => {
            return Finding::ok("etcd", error)
                .warn("only sequencers and operators need it; check from one of those");
        }
    };
    match store.latest().await {
        Ok(Some(layout)) => Finding::ok("etcd", format!("it has epoch {}", layout.epoch)),
        Ok(None) => Finding::ok("etcd", "it answers, and has no layout yet"),
        Err(error) => Finding::ok("etcd", error)
            .fail("start it with the certificates of its host, and check that it has a quorum"),
    }
}
