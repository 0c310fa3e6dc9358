//! What any server shows to the network, and to whom.

use std::net::ToSocketAddrs;

use milonga_protocol::tls::{Credentials, Role};
use milonga_protocol::transport::Quota;
use milonga_protocol::wire::Address;

use super::metrics::Watched;
use crate::error::Error;

#[derive(clap::Args)]
pub(crate) struct Exposure {
    /// Serve /metrics and /health here, over the same TLS [default: `metrics` in the cluster file]
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<Address>,
    /// Allow plain connections beyond loopback, where whoever reaches a port can change the log
    #[arg(long)]
    insecure: bool,
    /// The connections that one host may have
    #[arg(long, value_name = "N", default_value_t = Quota::USUAL as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_connections_per_host: u32,
}

impl Exposure {
    pub(crate) fn connections_per_host(&self) -> usize {
        self.max_connections_per_host as usize
    }

    /// Refuses to `verb` an address without TLS, unless it is on loopback or that was allowed.
    pub(crate) fn allow_plain(&self, verb: &str, address: &Address) -> Result<(), Error> {
        let resolved = address.as_str().to_socket_addrs();
        match resolved.map(|mut all| all.all(|it| it.ip().to_canonical().is_loopback())) {
            Ok(true) => return Ok(()),
            Err(error) if !self.insecure => {
                return Err(Error::absent(format!("cannot {verb} {address}: {error}")));
            }
            _ => {}
        }
        if !self.insecure {
            return Err(Error::usage(format!(
                "refusing to {verb} {address} without TLS, since it is not on loopback; see `milonga \
                 certs --help`, or give --insecure"
            )));
        }
        tracing::warn!("--insecure: going to {verb} {address} without TLS");
        Ok(())
    }

    /// Checks that a server may listen on `address` with these credentials.
    pub(crate) fn allow(&self, address: &Address, tls: Option<&Credentials>) -> Result<(), Error> {
        match tls {
            None => self.allow_plain("listen on", address),
            Some(tls) if tls.role() == Role::Server => Ok(()),
            Some(tls) => Err(Error::usage(format!(
                "a server needs its host's certificate, and {} has one of the role {}",
                tls.folder().display(),
                tls.role()
            ))),
        }
    }

    /// Starts to serve metrics, if the flag or else the file gives them an address.
    pub(crate) fn export(
        &self,
        listed: Option<&Address>,
        tls: Option<&Credentials>,
        subject: Watched,
    ) -> Result<(), Error> {
        let Some(address) = self.metrics.as_ref().or(listed) else { return Ok(()) };
        self.allow(address, tls)?;
        milonga_server::metrics::export(address, tls.cloned(), Box::new(subject))
            .map_err(|error| Error::not_done(format!("cannot serve metrics on {address}: {error}")))
    }
}
