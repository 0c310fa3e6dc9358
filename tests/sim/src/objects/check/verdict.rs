//! What a check finds.

/// The first broken guarantee, in words.
pub(super) type Verdict = Result<(), String>;

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}
