//! Numbers and strings of bytes as postcard stores them, for the parts of a record that every commit
//! has. Through serde they would take a fifth of a transaction's time.

/// Where packed bytes go.
pub(crate) trait Pack {
    fn byte(&mut self, byte: u8);
    fn raw(&mut self, bytes: &[u8]);

    /// Seven bits a byte, from the lowest. The top bit says that more follow.
    #[inline]
    fn number(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.raw(bytes);
    }

    #[inline]
    fn option<T>(&mut self, value: Option<T>, pack: impl FnOnce(&mut Self, T)) {
        self.byte(value.is_some().into());
        if let Some(value) = value {
            pack(self, value);
        }
    }
}

impl Pack for Vec<u8> {
    #[inline]
    fn byte(&mut self, byte: u8) {
        self.push(byte);
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl<A: tinyvec::Array<Item = u8>> Pack for tinyvec::TinyVec<A> {
    #[inline]
    fn byte(&mut self, byte: u8) {
        self.push(byte);
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// It only counts.
impl Pack for usize {
    fn byte(&mut self, _: u8) {
        *self += 1;
    }

    fn raw(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }
}

/// Packed bytes that are still to be read. Each call gives none if they are malformed.
pub(crate) struct Unpack<'a>(pub(crate) &'a [u8]);

impl<'a> Unpack<'a> {
    #[inline]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(crate) fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|byte| *byte <= 1).map(|byte| byte == 1)
    }

    #[inline]
    pub(crate) fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut byte = self.byte()?;
        let (mut number, mut shift) = (u64::from(byte & 0x7f), 0);
        while byte >= 0x80 {
            (byte, shift) = (self.byte()?, shift + 7);
            if shift == 63 && byte > 1 {
                return None;
            }
            number |= u64::from(byte & 0x7f) << shift;
        }
        number.try_into().ok()
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let (length, bytes) = (self.number()?, self.0);
        let first;
        (first, self.0) = bytes.split_at_checked(length)?;
        Some(first)
    }

    #[inline]
    pub(crate) fn option<T>(
        &mut self,
        unpack: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        if self.flag()? { unpack(self).map(Some) } else { Some(None) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_postcards_and_none_overflows() {
        for number in (0..64).flat_map(|bit| [1_u64 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            bytes.number(number);
            assert_eq!(bytes, postcard::to_stdvec(&number).unwrap());
            assert_eq!(Unpack(&bytes).number(), Some(number));
            assert_eq!(Unpack(&bytes).number(), u32::try_from(number).ok());
            assert_eq!(Unpack(&bytes[..bytes.len() - 1]).number::<u64>(), None);
        }
        for last in [2, 0x80, 0x81] {
            let bytes = [&[0xff; 9][..], &[last, 0]].concat();
            assert_eq!(Unpack(&bytes).number::<u64>(), None);
        }
    }
}
