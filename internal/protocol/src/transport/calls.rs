//! The calls that a connection owes an answer to.

use crate::wire::Epoch;
use crate::wire::frame::CallId;
use slab::Slab;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::transport::Failure;

pub(crate) struct Call<R> {
    pub(crate) reply: oneshot::Sender<Result<R, Failure>>,
    /// Told if an interim reply comes first.
    pub(crate) interim: Option<oneshot::Sender<()>>,
    pub(crate) epoch: Option<Epoch>,
    /// When the server will have ended its long poll.
    pub(crate) due: Instant,
}

/// Calls that are made together are neighbours in memory, which in a hash map they are not.
///
/// An id is a call's slot, above the low bits of its number. Those keep a late reply from being
/// taken for that of the slot's next call.
pub(crate) struct Calls<R> {
    slots: Slab<(u64, Call<R>)>,
    made: u64,
}

const NUMBER_BITS: u32 = 32;

impl<R> Calls<R> {
    pub(crate) fn new() -> Self {
        Self { slots: Slab::new(), made: 0 }
    }

    pub(crate) fn add(&mut self, call: Call<R>) -> CallId {
        self.made += 1;
        let slot = self.slots.insert((self.made, call));
        (slot as u64) << NUMBER_BITS | u64::from(self.made as u32)
    }

    /// The call with this id, unless it has been answered or failed.
    pub(crate) fn get(&mut self, id: CallId) -> Option<&mut Call<R>> {
        let (number, call) = self.slots.get_mut((id >> NUMBER_BITS) as usize)?;
        (*number as u32 == id as u32).then_some(call)
    }

    /// The same, to answer it.
    pub(crate) fn take(&mut self, id: CallId) -> Option<Call<R>> {
        self.get(id)?;
        Some(self.slots.remove((id >> NUMBER_BITS) as usize).1)
    }

    /// Fails the calls that `fails` picks, in the order in which they were made.
    pub(crate) fn fail(&mut self, failure: &Failure, fails: impl Fn(&Call<R>) -> bool) {
        let failed = self.slots.iter().filter(|(_, (_, call))| fails(call));
        let mut failed = Vec::from_iter(failed.map(|(slot, (number, _))| (*number, slot)));
        failed.sort_unstable();
        for (_, slot) in failed {
            let _ = self.slots.remove(slot).1.reply.send(Err(failure.clone()));
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Since when the server has owed an answer.
    pub(crate) fn owed_since(&self) -> Option<Instant> {
        self.slots.iter().map(|(_, (_, call))| call.due).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reply_to_a_failed_call_is_not_given_to_the_next_one_in_its_slot() {
        let call = || Call {
            reply: oneshot::channel().0,
            interim: None,
            epoch: None,
            due: Instant::now(),
        };
        let mut calls = Calls::<()>::new();
        let failed = calls.add(call());
        calls.fail(&Failure::Superseded, |_| true);
        let next = calls.add(call());
        assert!(calls.take(failed).is_none() && calls.take(CallId::MAX).is_none());
        assert!(calls.take(next).is_some() && calls.take(next).is_none());
    }
}
