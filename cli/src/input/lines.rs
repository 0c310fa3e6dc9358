//! Splits input into lines, in bounded memory.

use std::io::BufRead;
use std::mem;
use std::task::Poll;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];
/// The lines of one buffer share its allocation.
const BUFFER_BYTES: usize = 512 << 10;
const MIN_READ_BYTES: usize = 64 << 10;

pub(crate) struct Lines<R> {
    input: R,
    max_len: usize,
    /// What has been read and not taken.
    buffer: BytesMut,
    /// How much of that is known to have no LF.
    searched: usize,
    is_first: bool,
    has_ended: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(input: R, max_len: usize) -> Self {
        Self {
            input,
            max_len,
            buffer: BytesMut::new(),
            searched: 0,
            is_first: true,
            has_ended: false,
        }
    }

    /// Reads what the input has at hand. Dropping the call loses nothing.
    pub(super) async fn read(&mut self) -> Result<(), String> {
        if self.buffer.capacity() - self.buffer.len() < MIN_READ_BYTES {
            self.buffer.reserve(BUFFER_BYTES);
        }
        let read = self.input.read_buf(&mut self.buffer).await;
        self.has_ended = read.map_err(|error| format!("cannot read standard input: {error}"))? == 0;
        Ok(())
    }

    /// The next line without its ending, or why it cannot be had. It is pending until
    /// [`Lines::read`] has brought the rest of the line.
    pub(super) fn take(&mut self) -> Poll<Result<Option<Bytes>, String>> {
        let mut unsearched = &self.buffer[self.searched..];
        self.searched += unsearched.skip_until(b'\n').expect("a slice can be read");
        let is_whole = self.has_ended || self.buffer[..self.searched].ends_with(b"\n");
        if !is_whole && self.searched < UTF8_MARK.len() + self.max_len + b"\r\n".len() {
            return Poll::Pending;
        }
        let line = self.buffer.split_to(mem::take(&mut self.searched)).freeze();
        Poll::Ready(self.strip(line))
    }

    fn strip(&mut self, mut line: Bytes) -> Result<Option<Bytes>, String> {
        if mem::take(&mut self.is_first) {
            if line.starts_with(UTF8_MARK) {
                line.advance(UTF8_MARK.len());
            } else if UTF16_MARKS.iter().any(|mark| line.starts_with(mark)) {
                return Err(
                    "the input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`".into()
                );
            }
        }
        let len = match &line[..] {
            [] => return Ok(None),
            [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] | text => text.len(),
        };
        if len > self.max_len {
            return Err(format!("it is over an entry's limit of {} bytes; split it", self.max_len));
        }
        line.truncate(len);
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    async fn next(lines: &mut Lines<impl AsyncRead + Unpin>) -> Result<Option<Bytes>, String> {
        loop {
            match lines.take() {
                Poll::Ready(line) => return line,
                Poll::Pending => lines.read().await?,
            }
        }
    }

    async fn all(input: impl AsyncRead + Unpin) -> Result<Vec<Bytes>, String> {
        let (mut lines, mut all) = (Lines::new(input, 4), Vec::new());
        while let Some(line) = next(&mut lines).await? {
            all.push(line);
        }
        Ok(all)
    }

    /// Also checks that it makes no difference where one read ends and the next begins.
    async fn split(input: &[u8]) -> Result<Vec<Bytes>, String> {
        let lines = all(input).await;
        for (first, second) in (0..input.len()).map(|at| input.split_at(at)) {
            assert_eq!(all(AsyncReadExt::chain(first, second)).await, lines, "after {first:?}");
        }
        lines
    }

    #[tokio::test]
    async fn files_as_editors_save_them_give_the_same_lines() {
        for saved in ["abcd\n\nz\n", "abcd\n\nz", "abcd\r\n\r\nz\r\n", "\u{feff}abcd\r\n\nz"] {
            assert_eq!(split(saved.as_bytes()).await.unwrap(), [&b"abcd"[..], b"", b"z"]);
        }
        for empty in ["", "\u{feff}"] {
            assert!(split(empty.as_bytes()).await.unwrap().is_empty());
        }
    }

    #[tokio::test]
    async fn other_bytes_are_kept() {
        let lines = split(b" \0\xff\t\na\rb\n\xef\xbb\xbf\n").await.unwrap();
        assert_eq!(lines, [&b" \0\xff\t"[..], b"a\rb", UTF8_MARK]);
    }

    #[tokio::test]
    async fn utf16_is_refused() {
        assert!(split(b"\xff\xfea\0\n\0").await.unwrap_err().contains("iconv"));
    }

    #[tokio::test]
    async fn a_long_line_is_refused_even_if_it_never_ends() {
        assert!(split(b"abcde\n").await.unwrap_err().contains("limit of 4 bytes"));
        let mut endless = Lines::new(tokio::io::repeat(b'x'), 4);
        assert!(next(&mut endless).await.unwrap_err().contains("limit of 4 bytes"));
    }

    #[tokio::test]
    async fn a_dropped_call_loses_nothing() {
        let (mut keyboard, input) = tokio::io::duplex(16);
        let mut lines = Lines::new(input, 4);
        keyboard.write_all(b"ab").await.unwrap();
        assert_eq!(next(&mut lines).now_or_never(), None);
        keyboard.write_all(b"c\n").await.unwrap();
        assert_eq!(next(&mut lines).await, Ok(Some("abc".into())));
    }
}
