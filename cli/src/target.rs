//! Which cluster a command is for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_client::{Client, Config};
use milonga_control::ClusterFile;
use milonga_transport::Dialer;
use milonga_wire::handshake::Role;
use milonga_wire::{Address, ClusterId};

use crate::error::Error;

/// Where `dev` starts by default, and so where a client looks if it is told nothing.
pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";
const VARIABLE: &str = "MILONGA_CLUSTER";
/// Lets the client's own error, which names the silent servers, come before a bare timeout.
const CONNECT_GRACE: Duration = Duration::from_millis(250);

/// `--cluster`, for a command that needs only some server to talk to.
#[derive(clap::Args)]
pub(crate) struct TargetArg {
    /// A cluster file, or the addresses of some of the cluster's servers
    #[arg(long, global = true, env = VARIABLE, value_name = "FILE|HOST:PORT,...")]
    #[arg(default_value = DEFAULT_ADDRESS)]
    cluster: String,
}

impl TargetArg {
    pub(crate) fn resolve(&self) -> Result<Target, Error> {
        Target::parse(&self.cluster)
    }
}

/// `--cluster`, for a command that needs the whole description.
#[derive(clap::Args)]
pub(crate) struct FileArg {
    /// The cluster file (required)
    // Optional only because clap cannot require an option that may follow a subcommand.
    #[arg(long, global = true, env = VARIABLE, value_name = "FILE")]
    cluster: Option<PathBuf>,
}

impl FileArg {
    pub(crate) fn load(&self) -> Result<ClusterFile, Error> {
        let is_addresses = |path: &Path| !path.exists() && path.to_string_lossy().contains(':');
        match &self.cluster {
            Some(path) if !is_addresses(path) => Ok(ClusterFile::load(path)?),
            _ => Err(Error::usage(format!(
                "this command needs a cluster file; give its path with --cluster or {VARIABLE}"
            ))),
        }
    }
}

/// The way to a cluster.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Target {
    /// Never empty.
    pub(crate) servers: Vec<Address>,
    /// Known only from a cluster file.
    pub(crate) name: Option<String>,
}

impl Target {
    /// From the path of a cluster file, or from `HOST:PORT,…`.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if Path::new(text).exists() {
            let file = ClusterFile::load(text)?;
            return Ok(Self { servers: file.servers(), name: Some(file.name) });
        }
        let addresses = text.split(',').filter(|address| !address.trim().is_empty());
        match addresses.map(str::parse).collect::<Result<Vec<_>, _>>() {
            Ok(servers) if !servers.is_empty() => Ok(Self { servers, name: None }),
            Ok(_) => Err(Error::usage(format!("--cluster or {VARIABLE} is empty"))),
            Err(why) => Err(Error::usage(format!("there is no cluster file {text:?}, and {why}"))),
        }
    }

    /// A client's settings for this cluster.
    pub(crate) fn config(&self) -> Config {
        let servers: Vec<_> = self.servers.iter().map(Address::as_str).collect();
        let config = Config::new(servers.join(","));
        match &self.name {
            Some(name) => config.cluster_name(name),
            None => config,
        }
    }

    /// The way to call this cluster's servers directly, with a client's rights.
    pub(crate) fn dialer(&self) -> Dialer {
        Dialer::new(Role::Client, self.name.as_deref().map(ClusterId::named))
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
    pub(crate) fn unreachable(&self, causes: &str) -> Error {
        let advice = match &self.servers[..] {
            [only] if only.as_str() == DEFAULT_ADDRESS => {
                format!("start one with `milonga dev`, or name yours with --cluster or {VARIABLE}")
            }
            _ => "check that its servers are running at these addresses".into(),
        };
        Error::not_done(format!("cannot reach the cluster ({causes}); {advice}"))
    }
}
