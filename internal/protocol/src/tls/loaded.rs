//! What is in use of a folder, at one time.

use std::path::Path;
use std::sync::Arc;

use rustls::{ClientConfig, ServerConfig};

use crate::tls::files::{CredentialsError, ETCD, Folder, Purpose, unusable};
use crate::tls::role::URI_PREFIX;
use crate::tls::trust::{Problems, Trust};
use crate::tls::verify::{self, Callee};
use crate::tls::{ClientAuth, Role};

/// For connections within the cluster.
pub(crate) struct Cluster {
    pub(crate) trust: Trust,
    pub(crate) to_servers: Arc<ClientConfig>,
    pub(crate) to_hosts: Arc<ClientConfig>,
    pub(crate) accepting: Arc<ServerConfig>,
}

impl Cluster {
    fn new(trust: Trust, purpose: Purpose) -> Arc<Self> {
        let client_auth = match purpose {
            Purpose::Cluster => ClientAuth::Need,
            Purpose::Site(client_auth) => client_auth,
        };
        Arc::new(Self {
            to_servers: verify::dialling(&trust, Callee::Server),
            to_hosts: verify::dialling(&trust, Callee::Host),
            accepting: verify::accepting(&trust, client_auth),
            trust,
        })
    }
}

/// For calls to etcd.
#[derive(Clone)]
pub(crate) struct Etcd {
    pub(crate) trust: Trust,
    pub(crate) config: Arc<ClientConfig>,
}

impl Etcd {
    fn new(trust: Trust) -> Self {
        Self { config: verify::dialling(&trust, Callee::Etcd), trust }
    }

    fn first(
        path: &Path,
        folder: &Folder,
        role: Role,
        problems: &mut Problems,
    ) -> Result<Self, CredentialsError> {
        if folder.etcd.certificate.is_missing {
            let problem = format!(
                "it has no {}; etcd takes a server's or an admin's folder, and this is a {role}'s",
                ETCD.certificate,
            );
            return Err(unusable(path, problem));
        }
        let trust = Trust::new(&folder.etcd, problems);
        trust.map(Self::new).inspect_err(|problem| problems.push(problem.clone()))
    }
}

pub(crate) struct Loaded {
    /// The files as they last were, whether or not they could be used.
    pub(crate) folder: Folder,
    pub(crate) problems: Problems,
    pub(crate) role: Role,
    pub(crate) cluster: Arc<Cluster>,
    /// Most processes never call etcd, so the error waits for one that does. Once this is good, it
    /// stays so.
    pub(crate) etcd: Result<Etcd, CredentialsError>,
}

impl Loaded {
    pub(crate) fn new(path: &Path, folder: Folder) -> Result<Self, CredentialsError> {
        let mut problems = Problems::new();
        let trust = Trust::new(&folder.cluster, &mut problems)?;
        trust.material.validity.clone()?;
        let role = match folder.cluster.purpose {
            Purpose::Cluster => trust.material.role(),
            // The one that has no rights on the log, whatever the certificate says.
            Purpose::Site(_) => Some(Role::ZkClient),
        };
        let role = role.ok_or_else(|| {
            let problem = format!("it needs one URI of the form {URI_PREFIX}ROLE");
            folder.cluster.certificate.unusable(problem)
        })?;
        let etcd = Etcd::first(path, &folder, role, &mut problems);
        let cluster = Cluster::new(trust, folder.cluster.purpose);
        Ok(Self { folder, problems, role, cluster, etcd })
    }

    /// Takes what is good of `folder`. A part that has not changed keeps its very settings.
    pub(crate) fn update(&self, path: &Path, folder: Folder) -> Self {
        let mut problems = Problems::new();
        let cluster = match self.cluster.trust.update(&folder.cluster, &mut problems) {
            trust if trust == self.cluster.trust => self.cluster.clone(),
            trust => Cluster::new(trust, folder.cluster.purpose),
        };
        let etcd = match &self.etcd {
            Err(_) => Etcd::first(path, &folder, self.role, &mut problems),
            Ok(etcd) => Ok(match etcd.trust.update(&folder.etcd, &mut problems) {
                trust if trust == etcd.trust => etcd.clone(),
                trust => Etcd::new(trust),
            }),
        };
        Self { folder, problems, role: self.role, cluster, etcd }
    }

    /// Whether it shows and trusts the same.
    pub(crate) fn acts_as(&self, other: &Self) -> bool {
        fn trusts(it: &Loaded) -> (&Trust, Option<&Trust>) {
            (&it.cluster.trust, it.etcd.as_ref().ok().map(|etcd| &etcd.trust))
        }
        trusts(self) == trusts(other)
    }
}
