//! Jute, ZooKeeper's encoding: big-endian numbers, and lengths that are −1 for null.

use std::borrow::Cow;

use milonga_objects::namespace::{Grant, Identity, Rights};

/// Bytes that are not the message that they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a packet is malformed")]
pub struct Malformed;

/// The unread rest of a message.
#[derive(Clone, Debug)]
pub struct JuteReader<'a>(pub &'a [u8]);

impl<'a> JuteReader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let first;
        (first, self.0) = self.0.split_first_chunk().ok_or(Malformed)?;
        Ok(*first)
    }

    /// A 32-bit number.
    pub fn int(&mut self) -> Result<i32, Malformed> {
        self.take().map(i32::from_be_bytes)
    }

    /// A 64-bit number.
    pub fn long(&mut self) -> Result<i64, Malformed> {
        self.take().map(i64::from_be_bytes)
    }

    /// A boolean.
    pub fn flag(&mut self) -> Result<bool, Malformed> {
        self.take().map(|[byte]| byte != 0)
    }

    /// Bytes, or null.
    pub fn buffer(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let length = match self.int()? {
            -1 => return Ok(None),
            length => usize::try_from(length).map_err(|_| Malformed)?,
        };
        let bytes;
        (bytes, self.0) = self.0.split_at_checked(length).ok_or(Malformed)?;
        Ok(Some(bytes))
    }

    /// A string. Some clients send null for an empty one. What is not UTF-8 becomes U+FFFD, as it
    /// does in Java, and no path may have that.
    pub fn text(&mut self) -> Result<Cow<'a, str>, Malformed> {
        let bytes = self.buffer()?.unwrap_or_default();
        // The strict check is several times as fast.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from))
    }

    /// A vector. It grows as items are read, whatever count it claims.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.int()?).map(|_| item(self)).collect()
    }

    /// An ACL.
    pub fn acl(&mut self) -> Result<Vec<Grant>, Malformed> {
        self.list(|entry| {
            let rights = Rights(entry.int()?);
            let to = Identity { scheme: entry.text()?.into(), id: entry.text()?.into() };
            Ok(Grant { rights, to })
        })
    }
}

/// Appending to a message.
pub trait Put {
    /// A 32-bit number.
    fn int(&mut self, number: i32) -> &mut Self;
    /// A 64-bit number.
    fn long(&mut self, number: i64) -> &mut Self;
    /// A boolean.
    fn flag(&mut self, flag: bool) -> &mut Self;
    /// Bytes, or null.
    fn buffer(&mut self, bytes: Option<&[u8]>) -> &mut Self;

    /// A string.
    fn text(&mut self, text: &str) -> &mut Self {
        self.buffer(Some(text.as_bytes()))
    }

    /// A vector.
    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        item: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self;

    /// An ACL.
    fn acl(&mut self, acl: &[Grant]) -> &mut Self {
        self.list(acl, |out, Grant { rights, to }| out.int(rights.0).text(&to.scheme).text(&to.id))
    }

    /// A packet: what `body` appends, after its length.
    fn packet<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R;
}

impl Put for Vec<u8> {
    fn int(&mut self, number: i32) -> &mut Self {
        self.extend_from_slice(&number.to_be_bytes());
        self
    }

    fn long(&mut self, number: i64) -> &mut Self {
        self.extend_from_slice(&number.to_be_bytes());
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        self.push(flag.into());
        self
    }

    fn buffer(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        self.int(bytes.map_or(-1, |bytes| bytes.len() as i32));
        self.extend_from_slice(bytes.unwrap_or_default());
        self
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut item: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let (start, mut count) = (self.len(), 0_i32);
        self.int(0);
        for next in items {
            item(self, next);
            count += 1;
        }
        self[start..start + 4].copy_from_slice(&count.to_be_bytes());
        self
    }

    fn packet<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let start = self.len();
        let result = body(self.int(0));
        let length = (self.len() - start - 4) as i32;
        self[start..start + 4].copy_from_slice(&length.to_be_bytes());
        result
    }
}
