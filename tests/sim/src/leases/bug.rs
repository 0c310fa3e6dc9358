//! Deliberate bugs, made from outside: holders, observers and producers that cut corners.

use milonga_objects::lease::{Expiry, LeaseId, Leased};
use milonga_runtime::{Error, Handle, encoding};
use serde::Serialize;

/// A way to break every client of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Bug {
    /// A holder counts on its lease for longer than it lasts, as if its clock had stood still.
    HolderClockStops,
    /// An observer expires leases without timing them.
    ObserverHurries,
    /// A holder of a lock goes on showing the first token that its process got.
    TokenKept,
    /// Messages are pushed with no group.
    GroupDropped,
    /// A lock's guard is never dropped.
    GuardLeaked,
}

/// Expires every lease that has not been renewed often, by naming each renewal that may be its last.
pub(super) async fn expire_all<O: Leased>(object: &Handle<O>) -> Result<(), Error> {
    #[derive(Serialize)]
    struct Forged {
        lease: LeaseId,
        renewals: u64,
    }

    let leases = object.read(|view| Vec::from_iter(view.leases().iter().map(|it| it.0))).await?;
    let forge = |lease| (0..8).map(move |renewals| Forged { lease, renewals });
    let forged = encoding::encode(&Vec::from_iter(leases.into_iter().flat_map(forge)))?;
    object.update(O::expiry(encoding::decode::<Vec<Expiry>>(&forged)?)).await.map(drop)
}
