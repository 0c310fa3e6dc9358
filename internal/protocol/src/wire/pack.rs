//! Writing postcard at the end of a buffer that is kept.

use postcard::ser_flavors::Flavor;
use serde::Serialize;

/// Adds the postcard of `value` to `output`.
///
/// # Panics
/// If `value` has a sequence of unknown length, or refuses to be serialized.
#[inline]
pub fn pack(value: &impl Serialize, output: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appender(output)).expect("a vector takes every write");
}

struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    /// Most varints are one byte, which is not worth a call to `memcpy`.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
