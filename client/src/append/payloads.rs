//! The payloads of one run, end to end. Small ones are copied together, and large ones stay where
//! their callers had them.

use std::ops::Range;

use bytes::Bytes;

/// A smaller payload is cheaper to copy than to send from where it is.
const MIN_SHARED: usize = 2 << 10;

#[derive(Default)]
pub(super) struct OpenPayloads {
    copied: Vec<u8>,
    /// Each with how many of those bytes come before it.
    shared: Vec<(usize, Bytes)>,
    len: usize,
}

impl OpenPayloads {
    /// With room to copy this many bytes.
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { copied: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn copied(&self) -> usize {
        self.copied.len()
    }

    #[inline]
    pub(super) fn push(&mut self, payload: Bytes) {
        self.len += payload.len();
        match payload.len() >= MIN_SHARED {
            true => self.shared.push((self.copied.len(), payload)),
            false => self.copied.extend_from_slice(&payload),
        }
    }

    pub(super) fn close(self) -> Payloads {
        let (mut copied, mut taken) = (Bytes::from(self.copied), 0);
        let (mut pieces, mut start) = (Vec::with_capacity(self.shared.len() + 1), 0);
        let mut add = |piece: Bytes| {
            if !piece.is_empty() {
                start += piece.len();
                pieces.push((start - piece.len(), piece));
            }
        };
        for (before, payload) in self.shared {
            add(copied.split_to(before - std::mem::replace(&mut taken, before)));
            add(payload);
        }
        add(copied);
        Payloads(pieces)
    }
}

/// Pieces that are not empty, each with where it starts.
pub(super) struct Payloads(Vec<(usize, Bytes)>);

impl Payloads {
    /// From the piece that has this byte on.
    #[inline]
    fn pieces_from(&self, byte: usize) -> &[(usize, Bytes)] {
        &self.0[self.0.partition_point(|(start, _)| *start <= byte).saturating_sub(1)..]
    }

    /// One entry's.
    #[inline]
    pub(super) fn get(&self, bytes: Range<usize>) -> &[u8] {
        let Some((start, piece)) = self.pieces_from(bytes.start).first() else { return &[] };
        &piece[bytes.start - start..bytes.end - start]
    }

    /// Those of several entries.
    pub(super) fn pieces(&self, bytes: Range<usize>) -> impl Iterator<Item = Bytes> {
        let pieces =
            self.pieces_from(bytes.start).iter().take_while(move |(start, _)| *start < bytes.end);
        pieces.map(move |(start, piece)| {
            piece.slice(bytes.start.saturating_sub(*start)..piece.len().min(bytes.end - start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_neighbours_are_given_back_whatever_their_sizes() {
        let sizes = [0, 1, MIN_SHARED - 1, MIN_SHARED];
        for choice in 0..sizes.len().pow(4) {
            let size = |nth: usize| sizes[choice >> (2 * nth) & 3];
            let all = Vec::from_iter((0..4).map(|nth| Bytes::from(vec![nth as u8; size(nth)])));
            let (mut open, mut ends) = (OpenPayloads::default(), vec![0]);
            for payload in &all {
                open.push(payload.clone());
                ends.push(open.len());
            }
            let payloads = open.close();
            for first in 0..4 {
                assert_eq!(payloads.get(ends[first]..ends[first + 1]), all[first]);
                for end in first + 1..=4 {
                    let pieces = Vec::from_iter(payloads.pieces(ends[first]..ends[end]));
                    assert!(pieces.concat() == all[first..end].concat(), "{choice}");
                }
            }
        }
    }
}
