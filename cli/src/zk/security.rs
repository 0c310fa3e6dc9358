//! The flags that say how a gateway's clients connect and log in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use clap::builder::NonEmptyStringValueParser;
use milonga_objects::namespace::Identity;
use milonga_protocol::tls::{self, SiteCredentials};
use milonga_protocol::wire::Address;
use milonga_zookeeper::auth::{
    self, JaasSection, Kerberos, Port, Rules, Security, SecuritySettings, Shortening,
};

use crate::error::Error;
use crate::server::exposure::Exposure;
use crate::target::Target;

#[derive(clap::Args)]
pub(super) struct SecurityArgs {
    /// ZooKeeper's JAAS file, with the users of SASL's DIGEST-MD5, or Kerberos's keytab
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    jaas: Option<PathBuf>,
    /// The section of that file [default: Server]
    #[arg(long, value_name = "NAME", requires = "jaas", help_heading = HEADING)]
    jaas_section: Option<String>,
    /// The keys of the service that clients log in to with Kerberos [default: `keyTab` in --jaas]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    keytab: Option<PathBuf>,
    /// That service [default: `principal` in --jaas, or else any in the keytab]
    #[arg(long, value_name = "NAME/HOST@REALM", help_heading = HEADING)]
    principal: Option<String>,
    /// The rules that give a client's principal its name, as in ZooKeeper
    #[arg(long, value_name = "RULES", default_value = "DEFAULT", help_heading = HEADING)]
    auth_to_local: Rules,
    /// Leave a principal's host out of its `sasl` identity
    #[arg(long, help_heading = HEADING)]
    remove_host_from_principal: bool,
    /// Leave its realm out
    #[arg(long, help_heading = HEADING)]
    remove_realm_from_principal: bool,
    /// Serve only clients that have an identity in one of these schemes
    #[arg(long, value_name = "SCHEME,...", value_delimiter = ',', ignore_case = true)]
    #[arg(help_heading = HEADING)]
    require_auth: Vec<Scheme>,
    /// The digest identity that no ACL binds, as in ZooKeeper's `superDigest`
    #[arg(long, env = "MILONGA_SUPER_DIGEST", hide_env_values = true, value_name = "USER:HASH")]
    #[arg(help_heading = HEADING)]
    super_digest: Option<String>,
    /// A `sasl` identity that no ACL binds; it can be repeated
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    super_sasl: Vec<String>,
    /// An `x509` identity that no ACL binds; it can be repeated
    #[arg(long, value_name = "SUBJECT", value_parser = subject, help_heading = HEADING)]
    super_x509: Vec<String>,
    /// Meet clients under your own authority: a folder with cert.pem and key.pem to show them, and
    /// ca.pem to check theirs, which give `x509` identities and no rights on the log
    #[arg(long, value_name = "FOLDER", help_heading = HEADING)]
    client_tls: Option<PathBuf>,
    /// Whether those clients must show a certificate [default: need]
    #[arg(long, value_name = "MODE", requires = "client_tls", ignore_case = true)]
    #[arg(help_heading = HEADING)]
    client_auth: Option<ClientAuth>,
    /// Leave the clients' port without TLS, though the cluster has it; with --client-tls, take
    /// clients both with TLS and without
    #[arg(long, help_heading = HEADING)]
    plain: bool,
}

const HEADING: &str = "Authentication";
const SHA1_BYTES: usize = 20;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scheme {
    Sasl,
    X509,
    Digest,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClientAuth {
    Need,
    Want,
    None,
}

impl SecurityArgs {
    /// Reads the files, and checks that the gateway may listen on `listen` as they have it.
    pub(super) fn load(
        &self,
        target: &Target,
        exposure: &Exposure,
        listen: &Address,
    ) -> Result<Security, Error> {
        let JaasSection { users, keytab, principal } = self.jaas()?;
        let keytab = self.keytab.clone().or(keytab);
        let kerberos = kerberos(keytab, self.principal.clone().or(principal))?;
        self.check_schemes(!users.is_empty() || kerberos.is_some())?;

        let required = self.require_auth.iter().map(|scheme| match scheme {
            Scheme::Sasl => auth::Scheme::Sasl,
            Scheme::X509 => auth::Scheme::X509,
            Scheme::Digest => auth::Scheme::Digest,
        });
        let digest = self.super_digest.as_deref().filter(|id| !id.is_empty());
        let digest = digest.map(digest_identity).transpose()?;
        let sasl = self.super_sasl.iter().map(Identity::sasl);
        let x509 = self.super_x509.iter().map(Identity::x509);
        Ok(Security::new(SecuritySettings {
            port: self.port(target, exposure, listen)?,
            users,
            kerberos,
            shortening: Shortening {
                rules: self.auth_to_local.clone(),
                removes_host: self.remove_host_from_principal,
                removes_realm: self.remove_realm_from_principal,
            },
            required: required.collect(),
            superusers: sasl.chain(x509).chain(digest).collect(),
        }))
    }

    fn jaas(&self) -> Result<JaasSection, Error> {
        let Some(path) = &self.jaas else { return Ok(JaasSection::default()) };
        let name = self.jaas_section.as_deref().unwrap_or("Server");
        let file = fs::read(path).map_err(|error| Error::absent(unusable(path, error)))?;
        let section = JaasSection::parse(&file, name);
        let section = section.map_err(|error| Error::usage(unusable(path, error)))?;
        if section.users.is_empty() && section.keytab.is_none() && self.keytab.is_none() {
            let problem = format!("its section {name:?} has neither `user_NAME` nor `keyTab`");
            return Err(Error::usage(unusable(path, problem)));
        }
        let is_public = fs::metadata(path).is_ok_and(|it| it.permissions().mode() & 0o004 != 0);
        if is_public && !section.users.is_empty() {
            tracing::warn!("every user can read the passwords in {}", path.display());
        }
        Ok(section)
    }

    /// Refuses flags that name a scheme in which no client could have an identity.
    fn check_schemes(&self, has_sasl: bool) -> Result<(), Error> {
        let has_x509 =
            self.client_tls.is_some() && !matches!(self.client_auth, Some(ClientAuth::None));
        let requires = |scheme| self.require_auth.contains(&scheme);
        if !has_sasl && (requires(Scheme::Sasl) || !self.super_sasl.is_empty()) {
            return Err(Error::usage("no client can log in by SASL without --jaas or --keytab"));
        }
        if !has_x509 && (requires(Scheme::X509) || !self.super_x509.is_empty()) {
            return Err(Error::usage(
                "no client has an x509 identity without --client-tls, or with --client-auth none",
            ));
        }
        Ok(())
    }

    fn port(&self, target: &Target, exposure: &Exposure, listen: &Address) -> Result<Port, Error> {
        let cluster = target.tls.clone().filter(|_| !self.plain);
        let Some(folder) = &self.client_tls else {
            exposure.allow(listen, cluster.as_ref())?;
            return Ok(cluster.map_or(Port::Plain, Port::Cluster));
        };
        match cluster {
            // Milonga's own programs come without TLS in such a cluster.
            None if !self.plain => exposure.allow_plain("answer four-letter words on", listen)?,
            _ => exposure.allow(listen, cluster.as_ref())?,
        }
        let client_auth = match self.client_auth {
            None | Some(ClientAuth::Need) => tls::ClientAuth::Need,
            Some(ClientAuth::Want) => tls::ClientAuth::Want,
            Some(ClientAuth::None) => tls::ClientAuth::None,
        };
        let site = SiteCredentials::load(folder, client_auth)?;
        Ok(Port::Site { site, cluster, allows_plain: self.plain })
    }
}

/// It is no parser of clap's, whose error would quote what may be a password.
fn digest_identity(id: &str) -> Result<Identity, Error> {
    let hash = id.split_once(':').and_then(|(_, hash)| BASE64_STANDARD.decode(hash).ok());
    match hash.is_some_and(|hash| hash.len() == SHA1_BYTES) {
        true => Ok(Identity { scheme: "digest".into(), id: id.into() }),
        false => Err(Error::usage(
            "--super-digest is not USER:HASH; `printf %s USER:PASSWORD | openssl sha1 -binary | \
             base64` gives the hash",
        )),
    }
}

fn subject(text: &str) -> Result<String, &'static str> {
    // It would be every certificate that has only alternative names.
    if text.is_empty() {
        return Err("it is empty");
    }
    match text.replace(r"\\", "_").replace(r"\,", "_").contains(", ") {
        true => Err("no identity has a space after a comma; write it as CN=admin,O=Example"),
        false => Ok(text.into()),
    }
}

fn kerberos(keytab: Option<PathBuf>, principal: Option<String>) -> Result<Option<Kerberos>, Error> {
    match (keytab, principal) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(Error::usage("a Kerberos principal needs its keys; give --keytab")),
        // To Java, a star is any principal.
        (Some(keytab), principal) => {
            Kerberos::open(keytab.clone(), principal.filter(|it| it != "*"))
                .map(Some)
                .map_err(|error| Error::absent(unusable(&keytab, error)))
        }
    }
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> String {
    format!("cannot use {}: {problem}", path.display())
}
