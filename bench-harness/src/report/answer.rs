//! What a report says first.

use std::fmt;

use crate::words::printable;

/// What some results come to, in sentences.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) tone: Tone,
    pub(crate) headline: String,
    /// What a reader of the headline would ask next.
    pub(crate) details: Vec<String>,
}

/// How an answer is to be taken. The later is the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    /// A target was met.
    Good,
    /// There was none.
    Plain,
    /// Part of what was asked for was not done, or was not shown.
    Doubtful,
    /// A target was missed, or something failed.
    Bad,
}

impl Answer {
    pub(crate) fn new(tone: Tone, headline: String) -> Self {
        Self { tone, headline, details: Vec::new() }
    }

    /// Adds a detail that makes it no better than doubtful.
    pub(crate) fn doubt(&mut self, detail: String) {
        self.tone = self.tone.max(Tone::Doubtful);
        self.details.push(detail);
    }

    /// All of it, as one line.
    pub(crate) fn paragraph(&self) -> String {
        self.to_string().replace('\n', " ")
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [&self.headline].into_iter().chain(&self.details);
        f.write_str(&Vec::from_iter(lines.map(|line| printable(line))).join("\n"))
    }
}
