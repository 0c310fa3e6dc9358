//! How a user says which cluster is meant.

use std::path::Path;

use milonga_protocol::wire::Address;

use super::{ClusterFile, ClusterFileError};

/// What `--cluster` or [its variable](Self::VARIABLE) names.
#[derive(Debug)]
pub enum ClusterLocation {
    /// A cluster file.
    File(Box<ClusterFile>),
    /// Some of the servers, and at least one.
    Servers(Vec<Address>),
}

/// Why some text names no cluster.
#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    /// It is blank.
    #[error("the cluster's location is empty; give a cluster file, or HOST:PORT,…")]
    Empty,
    /// It is neither a file nor addresses.
    #[error("there is no cluster file {text:?}, and {why}")]
    Neither {
        /// What was given.
        text: String,
        /// Why it is not addresses.
        why: String,
    },
    /// It is a file that cannot be used.
    #[error(transparent)]
    File(#[from] ClusterFileError),
}

impl ClusterLocation {
    /// Where `dev` starts by default, and so where a client looks if it is told nothing.
    pub const DEFAULT: &str = "127.0.0.1:7400";
    /// The variable of the environment that has the location.
    pub const VARIABLE: &str = "MILONGA_CLUSTER";
    /// The one that has a folder of credentials, in place of the cluster file's.
    pub const TLS_VARIABLE: &str = "MILONGA_TLS";

    /// From the path of a cluster file, or from `HOST:PORT,…`.
    pub fn parse(text: &str) -> Result<Self, LocationError> {
        if Path::new(text).exists() {
            return Ok(Self::File(ClusterFile::load(text)?.into()));
        }
        let addresses = text.split(',').filter(|address| !address.trim().is_empty());
        match addresses.map(str::parse).collect::<Result<Vec<_>, _>>() {
            Ok(servers) if servers.is_empty() => Err(LocationError::Empty),
            Ok(servers) => Ok(Self::Servers(servers)),
            Err(why) => Err(LocationError::Neither { text: text.into(), why }),
        }
    }
}
