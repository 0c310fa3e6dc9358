//! The arguments that many calls take.

use std::time::Duration;

use milonga_objects::Offset;
use milonga_objects::client::{Bytes, StreamId};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDelta, PyString};

use crate::failure::Failure;
use crate::value::as_bytes;

/// A number of seconds, or a `timedelta`.
pub(crate) struct Seconds(pub(crate) Duration);

/// What infinity stands for: short enough to add to an instant.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.is_instance_of::<PyDelta>() {
            true => object.call_method0("total_seconds")?.extract()?,
            false => object.extract()?,
        };
        if seconds.is_nan() || seconds < 0.0 {
            return Err(Failure::invalid(format!("a duration cannot be {seconds} seconds")).into());
        }
        Ok(Self(Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64()))))
    }
}

/// An offset.
pub(crate) struct At(pub(crate) Offset);

impl FromPyObject<'_, '_> for At {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let number: i64 = object.extract()?;
        let offset = number.try_into().map(Offset).ok().filter(|offset| *offset < Offset::END);
        Ok(Self(offset.ok_or_else(|| Failure::invalid(format!("{number} is not an offset")))?))
    }
}

/// An entry's bytes, or text as UTF-8.
pub(crate) struct Payload(pub(crate) Bytes);

impl FromPyObject<'_, '_> for Payload {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Some(bytes) = as_bytes(&object)? {
            Ok(Self(Bytes::copy_from_slice(bytes.as_bytes())))
        } else if let Ok(text) = object.cast::<PyString>() {
            Ok(Self(Bytes::copy_from_slice(text.to_str()?.as_bytes())))
        } else {
            let kind = object.get_type().name()?;
            Err(PyTypeError::new_err(format!("a payload must be bytes or str, not {kind}")))
        }
    }
}

/// A stream, by its name.
pub(crate) struct Stream {
    pub(crate) name: String,
    pub(crate) id: StreamId,
}

impl FromPyObject<'_, '_> for Stream {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: String = object.extract()?;
        if name.is_empty() {
            return Err(Failure::invalid("a stream's name cannot be empty").into());
        }
        Ok(Self { id: StreamId::named(&name), name })
    }
}

/// The streams of an entry: `None`, a name, or any number of names.
pub(crate) struct Streams(pub(crate) Vec<Stream>);

impl Streams {
    pub(crate) fn ids(&self) -> Vec<StreamId> {
        self.0.iter().map(|stream| stream.id).collect()
    }
}

impl FromPyObject<'_, '_> for Streams {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(if object.is_none() {
            Vec::new()
        } else if object.is_instance_of::<PyString>() {
            vec![object.extract()?]
        } else {
            object.try_iter()?.map(|name| name?.extract()).collect::<PyResult<_>>()?
        }))
    }
}
