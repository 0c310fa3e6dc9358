//! Each piece of mending that a controller does, and what can come of it.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use milonga_protocol::transport::{CallError, View};
use milonga_protocol::wire::{Layout, Offset, Refusal, UnitId};
use tokio::time::sleep;

use crate::mend::damage::Damage;
use crate::plan::{Copy, Overflow, name};
use crate::{Offsets, mend};

/// Long enough for a heartbeat to replace the status that a chore was started on.
const STALE_NEWS: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_secs(30);

/// Each is safe to repeat, to abandon, and to run beside another controller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Chore {
    WriteOff,
    Vouch(UnitId),
    /// For a unit that is still damaged once it has been vouched for.
    Assess(UnitId),
    FillHoles,
    Reconcile(UnitId),
    Copy(Copy),
    /// For a full unit that is in no chain, and so hears of no trim.
    Trim(UnitId),
    Release(UnitId),
    Scrub,
    /// For offsets that a scrub has left damaged.
    Recheck,
    Pleas,
}

impl Chore {
    /// The unit that the next layout would trust on the strength of it.
    pub(super) fn vouches_for(self) -> Option<UnitId> {
        match self {
            Self::Reconcile(unit) | Self::Copy(Copy { unit, .. }) => Some(unit),
            _ => None,
        }
    }

    /// What an operator is told that it is.
    pub(super) fn describe(self, layout: &Layout) -> String {
        let name = |unit| layout.member(unit).map_or_else(|| unit.to_string(), name);
        match self {
            Self::Vouch(unit) => format!("comparing {} with its chains", name(unit)),
            Self::Assess(unit) => format!("checking the mirrors of {}", name(unit)),
            Self::WriteOff => "writing off lost offsets".into(),
            Self::FillHoles => "filling holes".into(),
            Self::Reconcile(unit) => format!("taking back {}", name(unit)),
            Self::Copy(Copy { extent, unit, .. }) => {
                let end = layout.extents.get(extent + 1).map_or(Offset::END, |next| next.start);
                let offsets = Offsets(layout.extents[extent].start..end);
                format!("the copy of offsets {offsets} to {}", name(unit))
            }
            Self::Trim(unit) => format!("trimming {}", name(unit)),
            Self::Release(unit) => format!("freeing needless copies on {}", name(unit)),
            Self::Scrub => "the scrub".into(),
            Self::Recheck => "checking damaged entries again".into(),
            Self::Pleas => "filling holes for read-only clients".into(),
        }
    }
}

/// How a chore's task ended.
pub(super) enum Ending {
    Done,
    /// A copy is whole, but for these.
    Copied(Vec<Range<Offset>>),
    /// It was started on old news, and may be due again.
    Needless,
    /// The unit can be cured by an eviction.
    Condemned(UnitId),
    Stuck(CallError),
    /// Stuck because these cannot be completed.
    Overflowed(Vec<Overflow>),
}

/// What chores share with the controller, from one epoch to the next.
#[derive(Default)]
pub(super) struct Background {
    /// Whether clients are appending.
    pub(super) busy: AtomicBool,
    pub(super) scrub_interval: Duration,
}

pub(super) async fn perform(
    chore: Chore,
    view: &View,
    background: &Background,
) -> Result<Ending, CallError> {
    match chore {
        Chore::WriteOff => mend::write_off::write_off(view).await?,
        Chore::Vouch(unit) => mend::doubt::resolve(view, unit).await?,
        Chore::Assess(unit) => match mend::damage::assess(view, unit).await? {
            Damage::Mended => {
                sleep(STALE_NEWS).await;
                return Ok(Ending::Needless);
            }
            Damage::Replaceable => return Ok(Ending::Condemned(unit)),
            Damage::Irreplaceable => {
                tracing::error!(%unit, "a damaged unit stays, because its mirrors are damaged too");
            }
        },
        Chore::FillHoles => mend::fill_holes(view).await?,
        Chore::Pleas => mend::pleas::serve(view).await?,
        Chore::Reconcile(unit) => mend::reconcile::reconcile(view, unit).await?,
        Chore::Copy(copy) => {
            return mend::copy::copy(view, copy, &background.busy).await.map(Ending::Copied);
        }
        Chore::Trim(unit) => {
            for chain in view.open_chains() {
                view.unit(unit).take_marks(chain.last()).await?;
            }
            sleep(STALE_NEWS).await;
            return Ok(Ending::Needless);
        }
        Chore::Release(unit) => mend::release::release(view, unit).await?,
        Chore::Scrub => mend::scrub::patrol::patrol(view, background.scrub_interval).await?,
        Chore::Recheck => {
            mend::scrub::recheck(view).await?;
            sleep(RECHECK).await;
            return Ok(Ending::Needless);
        }
    }
    Ok(Ending::Done)
}

/// Looks for a cause of a lasting failure that the next layout can remove.
pub(super) async fn diagnose(view: &View, error: CallError) -> Ending {
    if error.is(&Refusal::Full)
        && let Ok(overflows) = mend::overflow::find(view).await
        && !overflows.is_empty()
    {
        return Ending::Overflowed(overflows);
    }
    Ending::Stuck(error)
}
