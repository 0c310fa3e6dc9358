//! Whether this machine can call every member of its cluster.

use std::io::ErrorKind;
use std::time::{Duration, Instant, SystemTime};

use milonga_protocol::tls::{Credentials, CredentialsError};
use milonga_protocol::transport::{Dialer, Failure};
use milonga_protocol::wire::Address;

use crate::doctor::Finding;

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

/// Calls a server, and times the round trip.
pub async fn reach(dialer: &Dialer, address: &Address) -> Finding {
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
