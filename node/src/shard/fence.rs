//! Ending an epoch, by a seal or by the install of a later layout.
//!
//! Either refuses the old epoch at once. It goes to the journal only when the writes, discards and
//! covers that the epoch had accepted are durable.

use std::mem;

use milonga_protocol::wire::{Doubt, Epoch, Layout, Refusal, Sealed, UnitAck, UnitOp};

use super::context::ShardContext;
use super::control::is_evicted;
use super::reply_to::ReplyTo;
use super::request::ShardRequest;
use super::storage::ShardStorage;
use crate::store::catalog::{Catalog, CatalogChange};

pub(super) struct EpochFence {
    /// This epoch and all before it are refused. It leads the catalog while a seal is written.
    sealed: Epoch,
    /// The last epoch whose seal the shard has acknowledged since it started.
    answered_seal: Epoch,
    /// Seals and installs that wait for the writes before them.
    draining: Vec<ShardRequest>,
}

impl EpochFence {
    pub(super) fn new(catalog: &Catalog) -> Self {
        Self { sealed: catalog.sealed, answered_seal: Epoch(0), draining: Vec::new() }
    }

    pub(super) fn sealed(&self) -> Epoch {
        self.sealed
    }

    pub(super) fn answered_seal(&self) -> Epoch {
        self.answered_seal
    }

    pub(super) fn admits(&self, catalog: &Catalog, epoch: Epoch) -> bool {
        epoch == catalog.epoch() && epoch > self.sealed
    }

    /// Begins a seal or an install. Returns false if it has answered it instead.
    pub(super) fn raise(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &ShardStorage,
        mut request: ShardRequest,
    ) -> bool {
        let catalog = &storage.catalog;
        let origin = catalog.layout.as_ref().map(|layout| layout.origin);
        let ended = match &request.op {
            UnitOp::Install(layout) if origin.is_some_and(|origin| origin != layout.origin) => {
                Err(Refusal::OtherCluster)
            }
            UnitOp::Install(layout) if layout.epoch <= self.sealed => Err(Refusal::WrongEpoch),
            UnitOp::Install(layout) => {
                match catalog.repeat(&CatalogChange::Installed(layout.clone()), request.reply_to) {
                    Ok(reply_to) => {
                        cx.acknowledge(reply_to, UnitAck::Done);
                        return false;
                    }
                    Err(reply_to) => request.reply_to = reply_to,
                }
                let ended = Epoch(layout.epoch.0 - 1);
                self.is_counted_in(storage, layout).then_some(ended).ok_or(Refusal::InDoubt)
            }
            _ if request.epoch < catalog.epoch() => Err(Refusal::WrongEpoch),
            _ => Ok(request.epoch),
        };
        match ended {
            Ok(ended) => {
                self.sealed = self.sealed.max(ended);
                self.draining.push(request);
                true
            }
            Err(refusal) => {
                cx.answer(request.reply_to, refusal);
                false
            }
        }
    }

    /// Whether a layout's base bounds all that the shard may have lost. If it has restarted, the
    /// layout may be an old one, under which the real drive went on to take more.
    fn is_counted_in(&self, storage: &ShardStorage, layout: &Layout) -> bool {
        storage.catalog.doubt != Doubt::Everywhere
            || self.answered_seal.next() >= layout.epoch
            || is_evicted(storage.unit(), layout)
    }

    pub(super) fn is_draining(&self) -> bool {
        !self.draining.is_empty()
    }

    /// The writes have drained, and left the shard as `sealed` says. Commits those that waited for them.
    pub(super) fn drained(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &mut ShardStorage,
        sealed: Sealed,
    ) {
        for ShardRequest { reply_to, epoch, op, .. } in self.take_draining() {
            if let UnitOp::Install(layout) = op {
                storage.commits.push(CatalogChange::Installed(layout), Some(reply_to));
                continue;
            }
            let seal = CatalogChange::Sealed(epoch);
            match storage.catalog.repeat(&seal, reply_to) {
                Ok(to) => cx.acknowledge(to, self.seal_ack(&storage.catalog, epoch, sealed)),
                Err(to) => storage.commits.push(seal, Some(to)),
            }
        }
    }

    /// The reply to a seal, which the caller must now send.
    pub(super) fn seal_ack(&mut self, catalog: &Catalog, epoch: Epoch, sealed: Sealed) -> UnitAck {
        assert!(catalog.sealed >= epoch, "a seal is durable before it is answered");
        self.answered_seal = self.answered_seal.max(epoch);
        UnitAck::Sealed(sealed)
    }

    pub(super) fn take_draining(&mut self) -> Vec<ShardRequest> {
        mem::take(&mut self.draining)
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        self.draining.drain(..).map(|request| request.reply_to)
    }
}
