//! Having drives check their superblocks, journals, indexes and frames.

use std::time::Duration;

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Condition, Member, MemberState, Piece};
use tokio::time::{Instant, sleep};

use super::ScrubReport;
use crate::plan::name;

/// How long a repair has. The longest moves a whole zone, at compaction's pace.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// The members whose drives are checked. A spare's must be fit to start from too.
pub(crate) fn audited(routes: &Routes) -> impl Iterator<Item = &Member> {
    routes.layout.members.iter().filter(|member| member.state == MemberState::Current)
}

/// How far an audit of one drive has come, and what it has found.
#[derive(Default)]
pub(crate) struct DriveAudit {
    /// The piece that is next.
    pub(crate) piece: Piece,
    /// Whether it has been through the last, and is back at the first.
    pub(crate) is_done: bool,
    pub(crate) report: ScrubReport,
}

impl DriveAudit {
    /// Goes on until it is done, or has gone past `bytes` of segments. It can fail and go on.
    pub(crate) async fn advance(
        &mut self,
        routes: &Routes,
        member: &Member,
        mut bytes: u64,
    ) -> Result<(), CallError> {
        let unit = routes.unit(member.id);
        while !self.is_done {
            let first = unit.audit(self.piece).await?;
            let (mut last, deadline, mut pause) = (first, Instant::now() + PATIENCE, FIRST_POLL);
            while last.condition == Condition::Repairing && Instant::now() < deadline {
                sleep(pause).await;
                pause = LONGEST_POLL.min(pause * 2);
                last = unit.audit(first.piece).await?;
                // Once a segment has been moved, the next answers for it, and has its own turn.
                if last.piece != first.piece {
                    last.condition = Condition::Intact;
                }
            }
            if first.condition != Condition::Intact {
                let what = vec![format!("{} of {}", first.piece, name(member))];
                self.report.add(match last.condition {
                    Condition::Intact => {
                        ScrubReport { repaired: 1, repaired_pieces: what, ..Default::default() }
                    }
                    _ => {
                        ScrubReport { unrepaired: 1, unrepaired_pieces: what, ..Default::default() }
                    }
                });
            }
            (self.piece, self.is_done) = (first.next.unwrap_or_default(), first.next.is_none());
            bytes = bytes.saturating_sub(first.bytes.into());
            if bytes == 0 {
                break;
            }
        }
        Ok(())
    }
}
