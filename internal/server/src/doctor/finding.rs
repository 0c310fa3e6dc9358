//! What a check says.

use std::fmt::Display;

use serde::Serialize;

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// Nothing needs doing.
    Ok,
    /// It costs speed, or may cost more.
    Warning,
    /// A server would not run, or would not keep its promises.
    Failure,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The check's name.
    pub check: &'static str,
    /// The drive, card or server that was checked, if it was not the machine.
    pub subject: Option<String>,
    /// How bad it is.
    pub grade: Grade,
    /// What was found.
    pub found: String,
    /// What to do, unless the grade is ok.
    pub remedy: Option<String>,
}

impl Finding {
    /// A finding that needs nothing done.
    pub fn ok(check: &'static str, found: impl Display) -> Self {
        Self { check, subject: None, grade: Grade::Ok, found: found.to_string(), remedy: None }
    }

    /// This finding, as a warning.
    pub fn warn(self, remedy: impl Display) -> Self {
        Self { grade: Grade::Warning, remedy: Some(remedy.to_string()), ..self }
    }

    /// This finding, as a failure.
    pub fn fail(self, remedy: impl Display) -> Self {
        Self { grade: Grade::Failure, ..self.warn(remedy) }
    }

    pub(crate) fn warn_if(self, is_bad: bool, remedy: impl Display) -> Self {
        if is_bad { self.warn(remedy) } else { self }
    }

    /// This finding, about `subject`.
    pub fn of(self, subject: impl Display) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }
}
