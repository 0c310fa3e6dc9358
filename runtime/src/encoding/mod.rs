//! How users' types are stored: MessagePack, with the names of fields and variants.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::limits::MAX_DEPTH;

/// The bytes of a value.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::with_capacity(192);
    write(value, &mut bytes)?;
    Ok(bytes)
}

/// The value that has these bytes. Fields that `T` lacks are ignored.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    // The decoder refuses the level that it is given.
    decoder.set_max_depth(MAX_DEPTH + 1);
    T::deserialize(&mut decoder).map_err(not_a::<T>)
}

pub(crate) fn write<T: Serialize + ?Sized>(
    value: &T,
    output: &mut impl io::Write,
) -> Result<(), Error> {
    rmp_serde::encode::write_named(output, value).map_err(|error| Error::Encode(error.to_string()))
}

pub(crate) fn read<T: DeserializeOwned>(input: impl io::Read) -> Result<T, Error> {
    // A view is allowed to be deeper than the updates that built it.
    rmp_serde::from_read(input).map_err(not_a::<T>)
}

fn not_a<T>(error: rmp_serde::decode::Error) -> Error {
    Error::Decode(format!("what is stored is not a {}: {error}", std::any::type_name::<T>()))
}
