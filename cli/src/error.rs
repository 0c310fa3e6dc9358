//! How a command fails, and the exit status that says so.

use std::fmt::{self, Display};
use std::io::Write;
use std::process::ExitCode;

use milonga_client::Offset;
use milonga_server::process::stderr::Stderr;

/// What a script can conclude.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExitReason {
    /// The reader of the results went away, having had all that it wanted.
    Done,
    NotFound,
    Usage,
    /// Something that was named is not there, or not usable. For a command that is wrong usage,
    /// and for a server it may be just too early in the boot.
    Absent,
    NotDone,
    OutcomeUnknown,
    /// That of a user's command, or of one that could not be run.
    Passed(u8),
}

impl ExitReason {
    fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::NotFound => 1,
            Self::Usage | Self::Absent => 2,
            Self::NotDone => 3,
            Self::OutcomeUnknown => 4,
            Self::Passed(code) => code,
        }
    }
}

/// Why a command ended early.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Error {
    status: ExitReason,
    /// The cause, and what to do next.
    message: Option<String>,
}

impl Error {
    pub(crate) fn new(status: ExitReason, message: impl Display) -> Self {
        Self { status, message: Some(message.to_string()) }
    }

    /// An end that prints nothing.
    pub(crate) fn quiet(status: ExitReason) -> Self {
        Self { status, message: None }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(ExitReason::Usage, message)
    }

    pub(crate) fn absent(message: impl Display) -> Self {
        Self::new(ExitReason::Absent, message)
    }

    pub(crate) fn not_done(message: impl Display) -> Self {
        Self::new(ExitReason::NotDone, message)
    }

    pub(crate) fn status(&self) -> ExitReason {
        self.status
    }

    /// This error as a server's. Its unit restarts it after any status but that of wrong usage.
    pub(crate) fn of_server(self) -> Self {
        match self.status {
            ExitReason::Absent => Self { status: ExitReason::NotDone, ..self },
            _ => self,
        }
    }

    /// This failure to print, once a write has been done. "Not done" would invite a second one.
    pub(crate) fn after_write(self, offset: Offset) -> Self {
        self.after(format!("at offset {offset}"))
    }

    /// The same, for a write whose place is not an offset.
    pub(crate) fn after(self, place: String) -> Self {
        match self.status {
            ExitReason::NotDone => Self::new(
                ExitReason::OutcomeUnknown,
                format!("{self}; what was written is {place}"),
            ),
            _ => self,
        }
    }

    /// Tells the user, and gives the process's exit status.
    pub(crate) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            let _ = Stderr.write_all(format!("error: {message}\n").as_bytes());
        }
        ExitCode::from(self.status.code())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message.as_deref().unwrap_or_default())
    }
}

impl From<milonga_client::Error> for Error {
    fn from(error: milonga_client::Error) -> Self {
        use milonga_client::Error::*;
        match error {
            Trimmed { .. } => Self::new(ExitReason::NotFound, error),
            InvalidAddress(_) | TooManyStreams(_) => Self::usage(error),
            OutcomeUnknown { .. } => Self::new(ExitReason::OutcomeUnknown, error),
            Unavailable(_) => Self::not_done(format!("{error}; see `milonga status`")),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_objects::Error> for Error {
    fn from(error: milonga_objects::Error) -> Self {
        use milonga_objects::Error::*;
        match error {
            Log(error) => error.into(),
            NotFound(_) | Deleted(_) | Forgotten(_) => Self::new(ExitReason::NotFound, error),
            InvalidName(_) => Self::usage(error),
            OutcomeUnknown(_) => {
                let remedy = |id| format!("; to find out, run `milonga object settle {id}`");
                let remedy = error.commit_id().map(remedy).unwrap_or_default();
                Self::new(ExitReason::OutcomeUnknown, format!("{error}{remedy}"))
            }
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_objects::LedgerError> for Error {
    fn from(error: milonga_objects::LedgerError) -> Self {
        match error {
            milonga_objects::LedgerError::Runtime(error) => error.into(),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_objects::LockError> for Error {
    fn from(error: milonga_objects::LockError) -> Self {
        match error {
            milonga_objects::LockError::Runtime(error) => error.into(),
            milonga_objects::LockError::Invalid(_) => Self::usage(error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_objects::QueueError> for Error {
    fn from(error: milonga_objects::QueueError) -> Self {
        use milonga_objects::QueueError::{Invalid, NotDead, Runtime};
        match error {
            Runtime(error) => error.into(),
            Invalid(_) => Self::usage(error),
            NotDead(_) => Self::new(ExitReason::NotFound, error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_objects::ColumnsError> for Error {
    fn from(error: milonga_objects::ColumnsError) -> Self {
        match error {
            milonga_objects::ColumnsError::Runtime(error) => error.into(),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_control::ClusterFileError> for Error {
    fn from(error: milonga_control::ClusterFileError) -> Self {
        use std::io::ErrorKind::{InvalidData, IsADirectory};
        match &error {
            milonga_control::ClusterFileError::Read { cause, .. }
                if !matches!(cause.kind(), InvalidData | IsADirectory) =>
            {
                Self::absent(error)
            }
            _ => Self::usage(error),
        }
    }
}

impl From<milonga_control::ControlError> for Error {
    fn from(error: milonga_control::ControlError) -> Self {
        use milonga_control::ControlError::{Undecided, Usage};
        match error {
            Usage(_) => Self::usage(error),
            Undecided(_) => Self::new(ExitReason::OutcomeUnknown, error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_control::BackupError> for Error {
    fn from(error: milonga_control::BackupError) -> Self {
        match error {
            milonga_control::BackupError::Cluster(error) => error.into(),
            milonga_control::BackupError::Usage(_) => Self::usage(error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_protocol::tls::CredentialsError> for Error {
    fn from(error: milonga_protocol::tls::CredentialsError) -> Self {
        // A folder can be half copied, or not yet valid by a clock that is still to be set.
        Self::absent(error)
    }
}

impl From<milonga_protocol::tls::AuthorityError> for Error {
    fn from(error: milonga_protocol::tls::AuthorityError) -> Self {
        match error {
            milonga_protocol::tls::AuthorityError::Host(_)
            | milonga_protocol::tls::AuthorityError::Unusable(_) => Self::usage(error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_node::FormatError> for Error {
    fn from(error: milonga_node::FormatError) -> Self {
        if error.is_usage() { Self::usage(error) } else { Self::not_done(error) }
    }
}

impl From<milonga_local::Error> for Error {
    fn from(error: milonga_local::Error) -> Self {
        use milonga_local::Error::{ClusterFile, Settings};
        match error {
            Settings(_) | ClusterFile(_) => Self::usage(error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_bench_harness::Error> for Error {
    fn from(error: milonga_bench_harness::Error) -> Self {
        match error {
            milonga_bench_harness::Error::Local(error) => error.into(),
            milonga_bench_harness::Error::Settings(_) => Self::usage(error),
            _ => Self::not_done(error),
        }
    }
}

impl From<milonga_control::NotHere> for Error {
    fn from(error: milonga_control::NotHere) -> Self {
        Self::absent(error)
    }
}

impl From<milonga_job::CannotCatch> for Error {
    fn from(error: milonga_job::CannotCatch) -> Self {
        Self::not_done(error)
    }
}

impl From<milonga_job::JobError> for Error {
    fn from(error: milonga_job::JobError) -> Self {
        use milonga_job::JobError::{CannotRun, NoSupervisor, SupervisorDied};
        match &error {
            // As a shell has it.
            CannotRun { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound => {
                Self::new(ExitReason::Passed(127), error)
            }
            CannotRun { .. } => Self::new(ExitReason::Passed(126), error),
            NoSupervisor { .. } => Self::not_done(error),
            SupervisorDied => Self::new(ExitReason::OutcomeUnknown, error),
        }
    }
}
