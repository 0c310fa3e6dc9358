//! Which exception each error is. `_errors.py` has the classes.

use std::fmt::Display;

use milonga_control::LocationError;
use milonga_objects::client::Error as LogError;
use milonga_objects::{Conflict, Error, LockError, Offset, QueueError, StreamError};
use pyo3::prelude::*;

use crate::value::Value;

/// An exception that can be made without the GIL.
pub(crate) struct Failure {
    class: &'static str,
    message: String,
    attributes: Vec<(&'static str, Value)>,
}

impl Failure {
    pub(crate) fn new(class: &'static str, message: impl Display) -> Self {
        Self { class, message: message.to_string(), attributes: Vec::new() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new("InvalidError", message)
    }

    pub(crate) fn closed(what: &str) -> Self {
        Self::new("ClosedError", format!("the {what} is closed"))
    }

    fn with(mut self, attribute: &'static str, value: Value) -> Self {
        self.attributes.push((attribute, value));
        self
    }

    fn with_offset(self, attribute: &'static str, offset: Option<Offset>) -> Self {
        self.with(attribute, offset.map_or(Value::None, |it| Value::Natural(it.0.into())))
    }

    fn unknown(error: impl Display, id: Option<impl Display>) -> Self {
        let id = id.map_or(Value::None, |id| Value::Text(id.to_string()));
        Self::new("OutcomeUnknownError", error).with("id", id)
    }
}

impl<'py> IntoPyObject<'py> for Failure {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let exception = py.import("milonga._errors")?.call_method1(self.class, (self.message,))?;
        for (name, value) in self.attributes {
            exception.setattr(name, value)?;
        }
        Ok(exception)
    }
}

/// Only for a thread that has the GIL already.
impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| failure.into_pyobject(py).map_or_else(|error| error, Self::from_value))
    }
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        use LogError::*;
        let of = |class| Self::new(class, &error);
        match error {
            OutcomeUnknown { id, .. } => Self::unknown(&error, id),
            ConditionFailed { last, .. } => of("ConditionFailedError").with_offset("last", last),
            Trimmed { below, .. } => of("TrimmedError").with_offset("below", Some(below)),
            Unavailable(_) | TooFewUnits | Restoring => of("UnavailableError"),
            Full | StreamLimit => of("FullError"),
            Tls(_) | Denied(_) => of("DeniedError"),
            InvalidAddress(_) | TooLarge(_) | TooManyStreams(_) | BeyondTail { .. } => {
                Self::invalid(error)
            }
            _ => of("NotDoneError"),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use Error::*;
        let class = match error {
            Log(error) => return error.into(),
            OutcomeUnknown(_) => return Self::unknown(&error, error.commit_id()),
            Closed => return Self::closed("client"),
            Conflict => "ConflictError",
            NotFound(_) | Deleted(_) => "NotFoundError",
            Forgotten(_) => "ForgottenError",
            Encode(_) => "EncodeError",
            Decode(_) => "DecodeError",
            InvalidName(_)
            | WrongKind { .. }
            | TooLarge(_)
            | TooManyObjects
            | NotHosted(_)
            | OtherRuntime(_) => "InvalidError",
            _ => "NotDoneError",
        };
        Self::new(class, error)
    }
}

impl From<Conflict> for Failure {
    fn from(conflict: Conflict) -> Self {
        Self::new("ConflictError", conflict)
    }
}

impl From<StreamError> for Failure {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Runtime(error) => error.into(),
            StreamError::Missed(ref offsets) => {
                Self::new("TrimmedError", &error).with_offset("below", Some(offsets.end))
            }
            StreamError::Moved(_) => Self::new("MovedError", error),
            StreamError::NoConsumer { .. } => Self::new("NotFoundError", error),
            StreamError::Invalid(_) => Self::invalid(error),
            _ => Self::new("NotDoneError", error),
        }
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Runtime(error) => error.into(),
            LockError::Lost => Self::new("LockLostError", error),
            LockError::Invalid(_) => Self::invalid(error),
            _ => Self::new("NotDoneError", error),
        }
    }
}

impl From<QueueError> for Failure {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Runtime(error) => error.into(),
            QueueError::Lost(_) => Self::new("ClaimLostError", error),
            QueueError::NotDead(_) => Self::new("NotFoundError", error),
            QueueError::Invalid(_) => Self::invalid(error),
            _ => Self::new("NotDoneError", error),
        }
    }
}

impl From<LocationError> for Failure {
    fn from(error: LocationError) -> Self {
        Self::invalid(error)
    }
}
