//! `milonga certs revoke`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use milonga_protocol::tls::{Authority, Role, Serial};

use crate::error::Error;
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The `authority` folder that `certs init` made
    #[arg(long, value_name = "DIR")]
    authority: PathBuf,
    /// A folder of credentials, or a certificate's file
    #[arg(value_name = "DIR|FILE", required_unless_present = "serials")]
    paths: Vec<PathBuf>,
    /// A certificate's serial, from `certs list`; it can be repeated
    #[arg(long = "serial", value_name = "HEX")]
    serials: Vec<Serial>,
    /// Take a serial that the authority has no record of
    #[arg(long, requires = "serials")]
    force: bool,
}

pub(super) fn run(Args { authority, paths, serials, force }: Args) -> Result<(), Error> {
    let authority = Authority::open(&authority)?;
    let recorded = BTreeSet::from_iter(authority.issued()?.into_iter().map(|it| it.serial));
    // A mistyped serial would revoke nothing, and look as if it had.
    if let Some(unknown) = serials.iter().find(|it| !force && !recorded.contains(it)) {
        return Err(Error::usage(format!(
            "this authority has no record of the serial {unknown}; see `milonga certs list`, or \
             give --force if it is right"
        )));
    }
    // Only of a recorded certificate is it known that etcd's has the same serial.
    let mut may_miss_etcd = serials.iter().any(|serial| !recorded.contains(serial));
    let mut serials = BTreeSet::from_iter(serials);
    for path in paths {
        if !path.exists() {
            return Err(Error::usage(format!(
                "{} is not there; find its serial with `milonga certs list`, and give --serial",
                path.display()
            )));
        }
        let found = authority.identify(&path)?;
        if let [only] = &found[..] {
            may_miss_etcd |=
                only.role.is_some_and(Role::uses_etcd) && !recorded.contains(&only.serial);
        }
        serials.extend(found.into_iter().map(|it| it.serial));
    }
    let lists = authority.revoke(serials.iter().cloned())?;
    serials.iter().for_each(|serial| output::note(format_args!("revoked {serial}")));
    if may_miss_etcd {
        output::note(
            "warning: if that is a server's or an admin's, its folder's cert.pem and etcd-cert.pem \
             may have different serials; revoke both",
        );
    }
    lists.iter().try_for_each(|list| output::line(list.display()))?;
    output::note(
        "nothing is shut out until you copy these to the folder of every server and client, and \
         etcd-crl.der to every member of etcd",
    );
    Ok(())
}
