//! Which cluster a command is for, and with which certificate.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_client::Client;
use milonga_control::{
    ClusterFile, ClusterLocation, ControlError, LocationError, Operator, StatusError,
};
use milonga_local::Endpoint;
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::Rights;
use milonga_protocol::wire::handshake::ConnectionRole;

use crate::error::Error;

pub(crate) const DEFAULT_ADDRESS: &str = ClusterLocation::DEFAULT;
const VARIABLE: &str = ClusterLocation::VARIABLE;
pub(crate) const TLS_VARIABLE: &str = ClusterLocation::TLS_VARIABLE;
/// Lets the client's own error, which names the silent servers, come before a bare timeout.
const CONNECT_GRACE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
struct TlsArg {
    /// A folder of credentials from `milonga certs` [default: the cluster file's `tls`]
    #[arg(long, global = true, env = TLS_VARIABLE, value_name = "DIR")]
    tls: Option<PathBuf>,
}

/// `--cluster`, for a command that needs only some server to talk to.
#[derive(clap::Args)]
pub(crate) struct TargetArg {
    /// A cluster file, or the addresses of some of the cluster's servers
    #[arg(long, global = true, env = VARIABLE, value_name = "FILE|HOST:PORT,...")]
    #[arg(default_value = DEFAULT_ADDRESS)]
    cluster: String,
    #[command(flatten)]
    tls: TlsArg,
}

impl TargetArg {
    pub(crate) fn resolve(&self) -> Result<Target, Error> {
        Target::parse(&self.cluster, self.tls.tls.clone())
    }
}

/// `--cluster`, for a command that needs the whole description.
#[derive(clap::Args)]
pub(crate) struct FileArg {
    /// The cluster file
    // Optional also where it is needed: clap cannot require an option that may follow a subcommand.
    #[arg(long, global = true, env = VARIABLE, value_name = "FILE")]
    cluster: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsArg,
}

impl FileArg {
    pub(crate) fn load(&self) -> Result<ClusterFile, Error> {
        load(self.path()?, self.tls.tls.clone())
    }

    pub(crate) fn path(&self) -> Result<&Path, Error> {
        let is_addresses = |path: &Path| !path.exists() && path.to_string_lossy().contains(':');
        match &self.cluster {
            Some(path) if !is_addresses(path) => Ok(path),
            _ => Err(Error::usage(format!(
                "this command needs a cluster file; give its path with --cluster or {VARIABLE}"
            ))),
        }
    }

    pub(crate) fn load_if_given(&self) -> Result<Option<ClusterFile>, Error> {
        self.cluster.as_ref().map(|_| self.load()).transpose()
    }
}

fn load(path: &Path, tls: Option<PathBuf>) -> Result<ClusterFile, Error> {
    let file = ClusterFile::load(path)?;
    Ok(ClusterFile { tls: tls.or(file.tls), ..file })
}

/// Refuses at once what the servers would refuse part of the way through.
pub(crate) fn require_admin(dialer: &Dialer) -> Result<(), Error> {
    match dialer.tls.as_ref().filter(|_| dialer.rights < Rights::Admin) {
        None => Ok(()),
        Some(tls) => Err(Error::not_done(format!(
            "permission denied: this takes an admin's certificate, and {} has a {}'s; name another \
             folder with --tls or {TLS_VARIABLE}",
            tls.folder().display(),
            tls.role()
        ))),
    }
}

/// The way to change a cluster.
pub(crate) fn control_dialer(file: &ClusterFile) -> Result<Dialer, Error> {
    let dialer =
        Dialer::new(ConnectionRole::Control, Some(file.id())).with_tls(file.credentials()?);
    require_admin(&dialer).map(|()| dialer)
}

pub(crate) fn operator(file: &ClusterFile, dialer: &Dialer) -> Result<Operator, Error> {
    Ok(Operator::new(file.store(dialer.tls.as_ref())?, dialer.clone()))
}

/// The way to a cluster, with advice for when it is not there.
pub(crate) struct Target(Endpoint);

impl Deref for Target {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl Target {
    /// From the path of a cluster file, or from `HOST:PORT,…`.
    pub(crate) fn parse(text: &str, tls: Option<PathBuf>) -> Result<Self, Error> {
        match ClusterLocation::parse(text) {
            Ok(ClusterLocation::File(file)) => {
                Ok(Self(Endpoint::try_from(&ClusterFile { tls: tls.or(file.tls), ..*file })?))
            }
            Ok(ClusterLocation::Servers(servers)) => Ok(Self(Endpoint {
                servers,
                name: None,
                tls: tls.map(Credentials::load).transpose()?,
            })),
            Err(LocationError::File(error)) => Err(error.into()),
            Err(LocationError::Empty) => {
                Err(Error::usage(format!("--cluster or {VARIABLE} is empty")))
            }
            Err(why) if text.contains('/') || text.ends_with(".toml") => Err(Error::absent(why)),
            Err(why) => Err(Error::usage(why)),
        }
    }

    /// An operator's failure, with the usual advice if it found no cluster.
    pub(crate) fn explain(&self, error: impl Into<ControlError>) -> Error {
        match error.into() {
            ControlError::Status(StatusError::Unreachable(causes)) => self.unreachable(&causes),
            error => error.into(),
        }
    }

    /// A client whose calls, like connecting itself, keep trying for at most `timeout`.
    pub(crate) async fn connect(&self, timeout: Duration) -> Result<Client, Error> {
        let connect = Client::connect_with(self.config().timeout(timeout));
        match tokio::time::timeout(timeout + CONNECT_GRACE, connect).await {
            Ok(Err(milonga_client::Error::Unavailable(causes))) => Err(self.unreachable(&causes)),
            Ok(connected) => Ok(connected?),
            Err(_) => Err(self.unreachable(&format!("no server answered in {timeout:?}"))),
        }
    }

    /// The error for a cluster that could not be found at all.
    fn unreachable(&self, causes: &str) -> Error {
        let advice = match &self.servers[..] {
            [only] if only.as_str() == DEFAULT_ADDRESS => {
                format!("start one with `milonga dev`, or name yours with --cluster or {VARIABLE}")
            }
            _ => "check that its servers are running at these addresses".into(),
        };
        Error::not_done(format!("cannot reach the cluster ({causes}); {advice}"))
    }
}
