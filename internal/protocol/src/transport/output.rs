//! Frames that have not been written.

use std::io::{self, IoSlice};

use crate::wire::frame::{self, CallId, Message};
use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// A body of this size goes to the socket from where it is. A smaller one is cheaper to copy.
const MIN_SHARED_BODY: usize = 2 << 10;
/// A buffer that grew past this is not kept.
const MAX_KEPT: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Output {
    /// Everything but the large bodies.
    bytes: Vec<u8>,
    /// Those, each with how many of `bytes` come before it.
    bodies: Vec<(usize, Bytes)>,
}

impl Output {
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn push(&mut self, id: CallId, request: &impl Message) {
        let len = frame::pieces(request).map(Bytes::len).sum();
        frame::encode_head(id, request, len, &mut self.bytes);
        for piece in frame::pieces(request) {
            match piece.len() >= MIN_SHARED_BODY {
                true => self.bodies.push((self.bytes.len(), piece.clone())),
                false => self.bytes.extend_from_slice(piece),
            }
        }
    }

    /// Writes all of it, and leaves it empty.
    pub(crate) async fn drain(&mut self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        if self.bodies.is_empty() {
            socket.write_all(&self.bytes).await?;
        } else {
            let mut slices = &mut self.slices()[..];
            while !slices.is_empty() {
                match socket.write_vectored(slices).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    count => IoSlice::advance_slices(&mut slices, count),
                }
            }
        }
        self.bodies.clear();
        self.bytes.clear();
        self.bytes.shrink_to(MAX_KEPT);
        socket.flush().await
    }

    fn slices(&self) -> Vec<IoSlice<'_>> {
        let (mut slices, mut from) = (Vec::with_capacity(2 * self.bodies.len() + 1), 0);
        for (until, body) in &self.bodies {
            let pieces = [&self.bytes[from..*until], body];
            slices.extend(pieces.into_iter().filter(|it| !it.is_empty()).map(IoSlice::new));
            from = *until;
        }
        slices.push(IoSlice::new(&self.bytes[from..]));
        slices
    }
}

#[cfg(test)]
mod tests {
    use crate::wire::{Entry, Epoch, Offset, Request, Timestamp, UnitId, UnitOp, WriteMode};
    use tokio::io::AsyncReadExt;

    use super::*;

    fn write(len: usize) -> Request {
        let (offset, epoch) = (Offset(7), Epoch(1));
        let entry =
            Entry::data(offset, epoch, Timestamp(0), &[], (0..len).map(|at| at as u8).collect());
        let op = UnitOp::write(offset, WriteMode::Propose, &entry);
        Request::Unit { unit: UnitId::from_bytes([1; 16]), epoch, op }
    }

    #[tokio::test]
    async fn short_writes_give_the_bytes_of_whole_frames_wherever_the_large_bodies_are() {
        let (large, small) = (MIN_SHARED_BODY, MIN_SHARED_BODY - 1);
        let mut output = Output::default();
        for lens in [&[large][..], &[small], &[large, large, 0], &[small, 9000, small, large]] {
            let mut expected = Vec::new();
            for (id, len) in (0..).zip(lens) {
                frame::encode(id, &write(*len), &mut expected);
                output.push(id, &write(*len));
            }
            let ((mut near, mut far), mut arrived) = (tokio::io::duplex(777), Vec::new());
            let send = async { output.drain(&mut near).await.and(near.shutdown().await) };
            tokio::try_join!(send, far.read_to_end(&mut arrived)).unwrap();
            assert!(arrived == expected && output.is_empty(), "{lens:?}");
        }
    }
}
