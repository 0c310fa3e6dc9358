//! Python's data as serde's, which the libraries then encode and check as they do any type.

use std::fmt;

use milonga_objects::Error;
use milonga_objects::limits::{MAX_DEPTH, MAX_RECORD};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PyString, PyTuple,
};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::failure::Failure;

/// A copy of a key or a value, which needs no GIL.
#[derive(Clone)]
pub(crate) enum Value {
    None,
    Bool(bool),
    Natural(u128),
    Negative(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Dict(Vec<(Value, Value)>),
}

/// A value as a key, in which a sequence is a tuple so that it can be hashed.
pub(crate) struct Key(pub(crate) Value);

fn refusal(why: impl ToString) -> PyErr {
    Failure::from(Error::Encode(why.to_string())).into()
}

/// The bytes of a `bytes`, a `bytearray` or a `memoryview`.
pub(crate) fn as_bytes<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        Ok(Some(bytes.clone()))
    } else if object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>() {
        Ok(Some(object.py().get_type::<PyBytes>().call1((object,))?.cast_into()?))
    } else {
        Ok(None)
    }
}

/// Copies data within the limits. One that holds itself, or a part many times over, would never end.
struct Copier {
    /// No more than the bytes that the copy will take in the log.
    size: usize,
}

impl Copier {
    fn copy(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
        if depth > MAX_DEPTH {
            return Err(refusal(format!("it can nest {MAX_DEPTH} levels")));
        }
        self.count(1)?;
        let mut part = |part: Bound<'_, PyAny>| self.copy(&part, depth + 1);
        Ok(if object.is_none() {
            Value::None
        } else if let Ok(text) = object.cast::<PyString>() {
            let text = text.to_str().map_err(refusal)?;
            self.count(text.len()).map(|()| Value::Text(text.into()))?
        } else if let Ok(flag) = object.cast::<PyBool>() {
            Value::Bool(flag.is_true())
        } else if object.is_instance_of::<PyInt>() {
            let number = object.extract::<i64>().map(Value::signed);
            let number = number.or_else(|_| object.extract().map(Value::Natural));
            let number = number.or_else(|_| object.extract().map(Value::Negative));
            number.map_err(|_: PyErr| refusal("an int can have 128 bits"))?
        } else if let Ok(number) = object.cast::<PyFloat>() {
            Value::Float(number.value())
        } else if let Ok(dict) = object.cast::<PyDict>() {
            let entries = dict.iter().map(|(key, value)| Ok((part(key)?, part(value)?)));
            Value::Dict(entries.collect::<PyResult<_>>()?)
        } else if let Ok(list) = object.cast::<PyList>() {
            Value::List(list.iter().map(part).collect::<PyResult<_>>()?)
        } else if let Ok(tuple) = object.cast::<PyTuple>() {
            Value::List(tuple.iter().map(part).collect::<PyResult<_>>()?)
        } else if let Some(bytes) = as_bytes(object)? {
            self.count(bytes.as_bytes().len()).map(|()| Value::Bytes(bytes.as_bytes().into()))?
        } else {
            return Err(refusal(format!(
                "the type {} is not None, bool, int, float, str, bytes, list, tuple or dict",
                object.get_type().name()?
            )));
        })
    }

    fn count(&mut self, bytes: usize) -> PyResult<()> {
        self.size += bytes;
        if self.size > MAX_RECORD {
            return Err(Failure::from(Error::TooLarge(self.size)).into());
        }
        Ok(())
    }
}

impl FromPyObject<'_, '_> for Value {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Copier { size: 0 }.copy(&object, 0)
    }
}

impl Value {
    fn signed(number: impl Into<i128>) -> Self {
        let number = number.into();
        number.try_into().map_or(Self::Negative(number), Self::Natural)
    }
}

impl<'py> IntoPyObject<'py> for Value {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self {
            Self::None => Ok(py.None().into_bound(py)),
            Self::Bool(flag) => flag.into_bound_py_any(py),
            Self::Natural(number) => match u64::try_from(number) {
                Ok(narrow) => narrow.into_bound_py_any(py),
                Err(_) => number.into_bound_py_any(py),
            },
            Self::Negative(number) => number.into_bound_py_any(py),
            Self::Float(number) => number.into_bound_py_any(py),
            Self::Text(text) => text.into_bound_py_any(py),
            Self::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
            Self::List(items) => items.into_bound_py_any(py),
            Self::Dict(entries) => {
                let dict = PyDict::new(py);
                for (key, value) in entries {
                    dict.set_item(Key(key), value)?;
                }
                Ok(dict.into_any())
            }
        }
    }
}

impl<'py> IntoPyObject<'py> for Key {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0 {
            Value::List(items) => Ok(PyTuple::new(py, items.into_iter().map(Key))?.into_any()),
            Value::Dict(_) => {
                let why = "the value has a map whose keys are structs or maps, which no dict can";
                Err(Failure::from(Error::Decode(why.into())).into())
            }
            scalar => scalar.into_pyobject(py),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => serializer.serialize_none(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            // Only the narrowest can be read as every type that has room for it.
            Self::Natural(number) => match (u64::try_from(*number), i128::try_from(*number)) {
                (Ok(narrow), _) => serializer.serialize_u64(narrow),
                (_, Ok(signed)) => serializer.serialize_i128(signed),
                _ => serializer.serialize_u128(*number),
            },
            Self::Negative(number) => match i64::try_from(*number) {
                Ok(narrow) => serializer.serialize_i64(narrow),
                Err(_) => serializer.serialize_i128(*number),
            },
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Self::List(items) => serializer.collect_seq(items),
            Self::Dict(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! scalars {
    ($($method:ident($($value:ident: $kind:ty)?) => $result:expr,)+) => {
        $(fn $method<E>(self, $($value: $kind)?) -> Result<Value, E> {
            Ok($result)
        })+
    };
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_unit() => Value::None,
        visit_none() => Value::None,
        visit_bool(flag: bool) => Value::Bool(flag),
        visit_u64(number: u64) => Value::Natural(number.into()),
        visit_u128(number: u128) => Value::Natural(number),
        visit_i64(number: i64) => Value::signed(number),
        visit_i128(number: i128) => Value::signed(number),
        visit_f64(number: f64) => Value::Float(number),
        visit_str(text: &str) => Value::Text(text.into()),
        visit_bytes(bytes: &[u8]) => Value::Bytes(bytes.into()),
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Value, D::Error> {
        Value::deserialize(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Value::Dict)
    }
}
