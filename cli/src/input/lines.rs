//! Splits input into lines, in bounded memory.

use std::mem;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub(crate) struct Lines<R> {
    input: R,
    max_len: usize,
    /// The start of the next line. It is kept here so that `next` can be dropped.
    partial: Vec<u8>,
    is_first: bool,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub(super) fn new(input: R, max_len: usize) -> Self {
        Self { input, max_len, partial: Vec::new(), is_first: true }
    }

    /// The next line without its ending, or why it cannot be had.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<u8>>, String> {
        let room = UTF8_MARK.len() + self.max_len + b"\r\n".len() - self.partial.len();
        let read = (&mut self.input).take(room as u64).read_until(b'\n', &mut self.partial).await;
        read.map_err(|error| format!("cannot read standard input: {error}"))?;

        let mut line = mem::take(&mut self.partial);
        if mem::take(&mut self.is_first) {
            if line.starts_with(UTF8_MARK) {
                line.drain(..UTF8_MARK.len());
            } else if UTF16_MARKS.iter().any(|mark| line.starts_with(mark)) {
                return Err(
                    "the input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`".into()
                );
            }
        }
        if line.is_empty() {
            return Ok(None);
        }
        if line.pop_if(|byte| *byte == b'\n').is_some() {
            line.pop_if(|byte| *byte == b'\r');
        }
        if line.len() > self.max_len {
            return Err(format!("it is over an entry's limit of {} bytes; split it", self.max_len));
        }
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncWriteExt, BufReader};

    use super::*;

    async fn split(input: &[u8]) -> Result<Vec<Vec<u8>>, String> {
        let (mut lines, mut all) = (Lines::new(input, 4), Vec::new());
        while let Some(line) = lines.next().await? {
            all.push(line);
        }
        Ok(all)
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
        let mut endless = Lines::new(BufReader::new(tokio::io::repeat(b'x')), 4);
        assert!(endless.next().await.unwrap_err().contains("limit of 4 bytes"));
    }

    #[tokio::test]
    async fn a_dropped_call_loses_nothing() {
        let (mut keyboard, input) = tokio::io::duplex(16);
        let mut lines = Lines::new(BufReader::new(input), 4);
        keyboard.write_all(b"ab").await.unwrap();
        assert_eq!(lines.next().now_or_never(), None);
        keyboard.write_all(b"c\n").await.unwrap();
        assert_eq!(lines.next().await, Ok(Some(b"abc".to_vec())));
    }
}
