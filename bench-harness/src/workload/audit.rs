//! Comparing a whole log with what its only writer was told.

use std::collections::BTreeSet;

use milonga_client::Offset;
use serde::Serialize;

use super::history::{AppendHistory, AppendStatus};
use super::payload::Payloads;

/// How a log compares with the appends that were made to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct AuditResult {
    /// Acknowledged appends that are at their offsets, byte for byte.
    pub(crate) verified: u64,
    /// Acknowledged appends that are not.
    pub(crate) lost: u64,
    /// Entries that should not be there: second copies, or appends that were reported not done.
    pub(crate) doubled: u64,
}

impl AuditResult {
    /// Whether each acknowledged append is in the log exactly once.
    pub(crate) fn is_sound(&self) -> bool {
        self.lost == 0 && self.doubled == 0
    }
}

pub(super) struct LogAudit<'a> {
    payloads: &'a Payloads,
    /// Acknowledged appends, by offset and number, in rising order.
    landed: Vec<(Offset, u64)>,
    /// Appends that may be at one offset, and nowhere else.
    possible: BTreeSet<(Offset, u64)>,
    verdict: AuditResult,
}

impl<'a> LogAudit<'a> {
    pub(super) fn new(history: &AppendHistory, payloads: &'a Payloads) -> Self {
        let mut landed: Vec<_> = history.landed().collect();
        landed.sort_unstable();
        let possible = history.statuses().filter_map(|(number, status)| match status {
            AppendStatus::Unknown(offset) => Some((offset, number)),
            _ => None,
        });
        Self { payloads, landed, possible: possible.collect(), verdict: AuditResult::default() }
    }

    /// Takes account of an entry. Each is shown once.
    pub(super) fn see(&mut self, offset: Offset, payload: &[u8]) {
        let is_it = |&(_, number): &(Offset, u64)| self.payloads.matches(number, payload);
        let first = self.landed.partition_point(|(at, _)| *at < offset);
        if self.landed[first..].iter().take_while(|(at, _)| *at == offset).any(is_it) {
            self.verdict.verified += 1;
        } else if !self.possible.range((offset, 0)..=(offset, u64::MAX)).any(is_it) {
            self.verdict.doubled += 1;
        }
    }

    pub(super) fn verdict(&self) -> AuditResult {
        AuditResult {
            lost: (self.landed.len() as u64).saturating_sub(self.verdict.verified),
            ..self.verdict
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::AppendStatus::{Acknowledged, NotDone, Unknown};
    use super::*;

    /// The verified, lost and doubled entries of a log of offsets and numbers.
    fn audit(statuses: &[AppendStatus], log: &[(u64, u64)]) -> (u64, u64, u64) {
        let (mut history, payloads) = (AppendHistory::default(), Payloads::new(64));
        for status in statuses {
            let number = history.begin();
            history.settle(number, *status, Instant::now());
        }
        let mut audit = LogAudit::new(&history, &payloads);
        log.iter().for_each(|&(offset, number)| audit.see(Offset(offset), &payloads.get(number)));
        let AuditResult { verified, lost, doubled } = audit.verdict();
        (verified, lost, doubled)
    }

    #[test]
    fn an_unknown_outcome_may_go_either_way_at_its_own_offset() {
        let statuses = [Acknowledged(Offset(5)), Unknown(Offset(2))];
        assert_eq!(audit(&statuses, &[(5, 0)]), (1, 0, 0));
        assert_eq!(audit(&statuses, &[(2, 1), (5, 0)]), (1, 0, 0));
        assert_eq!(audit(&statuses, &[(3, 1), (5, 0)]), (1, 0, 1));
    }

    #[test]
    fn every_way_to_break_exactly_once_is_caught() {
        let statuses = [Acknowledged(Offset(0)), Acknowledged(Offset(1)), NotDone];
        assert_eq!(audit(&statuses, &[(0, 0)]), (1, 1, 0), "missing");
        assert_eq!(audit(&statuses, &[(0, 1), (1, 0)]), (0, 2, 2), "swapped");
        assert_eq!(audit(&statuses, &[(0, 0), (1, 1), (2, 1)]), (2, 0, 1), "twice");
        assert_eq!(audit(&statuses, &[(0, 0), (1, 1), (2, 2)]), (2, 0, 1), "not done, yet there");
        assert_eq!(
            audit(&[Acknowledged(Offset(0)); 2], &[(0, 1)]),
            (1, 1, 0),
            "one offset for two"
        );
    }
}
