//! Java's login configuration, where a ZooKeeper site has its users and its keytab.
//!
//! ```text
//! Server {
//!     org.apache.zookeeper.server.auth.DigestLoginModule required user_kafka="secret";
//! };
//! ```
//!
//! No error quotes the file, since any word of it may be a password.

use std::iter::Peekable;
use std::path::PathBuf;
use std::str::Chars;

use super::Users;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// What one section of a JAAS file sets up.
#[derive(Debug, Default)]
pub struct JaasSection {
    /// Those of its options `user_NAME`.
    pub users: Users,
    /// Its `keyTab`.
    pub keytab: Option<PathBuf>,
    /// Its `principal`.
    pub principal: Option<String>,
}

/// Why a JAAS file cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what they are")]
pub enum JaasError {
    #[error("it is not UTF-8; save it again as that")]
    Encoding,
    #[error("line {line}: expected {what}")]
    Expected { line: usize, what: &'static str },
    #[error("line {0}: a gateway has no Java properties; write the value in place of `${{...}}`")]
    Property(usize),
    #[error("line {0}: a password is empty")]
    EmptyPassword(usize),
    #[error("it has no section {0:?}")]
    NoSection(String),
    #[error("it has the section {0:?} twice")]
    Repeated(String),
}

impl JaasSection {
    /// Reads the section of this name from a file's bytes.
    pub fn parse(file: &[u8], name: &str) -> Result<Self, JaasError> {
        let text = str::from_utf8(file).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or(JaasError::Encoding)?.trim_start_matches('\u{feff}');
        let (mut reader, mut found) = (Reader::new(text), None);
        while reader.peek()?.is_some() {
            let is_wanted = reader.word("the name of a section")? == name;
            let options = reader.section()?;
            if is_wanted && found.replace(options).is_some() {
                return Err(JaasError::Repeated(name.into()));
            }
        }
        let mut section = Self::default();
        for option in found.ok_or_else(|| JaasError::NoSection(name.into()))? {
            section.take(option)?;
        }
        Ok(section)
    }

    fn take(&mut self, Setting { line, key, value }: Setting) -> Result<(), JaasError> {
        let has_property = value.split_once("${").is_some_and(|(_, rest)| rest.contains('}'));
        match (key.strip_prefix("user_"), key.as_str()) {
            (Some(_), _) | (_, "keyTab" | "principal") if has_property => {
                return Err(JaasError::Property(line));
            }
            (Some(_), _) if value.is_empty() => return Err(JaasError::EmptyPassword(line)),
            (Some(user), _) => self.users.insert(user, &value),
            (_, "keyTab") => self.keytab = Some(value.trim_start_matches("file:").into()),
            (_, "principal") => self.principal = Some(value),
            _ => {}
        }
        Ok(())
    }
}

/// An option of a login module.
struct Setting {
    line: usize,
    key: String,
    value: String,
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text.chars().peekable(), line: 1 }
    }

    /// The options of all the modules in the next braces.
    fn section(&mut self) -> Result<Vec<Setting>, JaasError> {
        let mut options = Vec::new();
        self.require('{', "`{`")?;
        while !self.skip('}')? {
            self.word("a login module, or `}`")?;
            let flag = "`required`, `requisite`, `sufficient` or `optional`";
            if !FLAGS.contains(&self.word(flag)?.to_lowercase().as_str()) {
                return Err(self.expected(flag));
            }
            while !self.skip(';')? {
                let key = self.word("an option, or `;` after the last")?;
                self.require('=', "`=`")?;
                let value = self.word("a value in double quotes")?;
                options.push(Setting { line: self.line, key, value });
            }
        }
        self.require(';', "`;` after `}`")?;
        Ok(options)
    }

    /// The next word, or what is in the next quotes.
    fn word(&mut self, what: &'static str) -> Result<String, JaasError> {
        if self.skip('"')? {
            return self.quoted().ok_or_else(|| self.expected("a closing quote on the same line"));
        }
        let is_in_word = |it: &char| it.is_alphanumeric() || "$_-*.".contains(*it);
        let word = String::from_iter(std::iter::from_fn(|| self.rest.next_if(is_in_word)));
        if word.is_empty() { Err(self.expected(what)) } else { Ok(word) }
    }

    /// The rest of a string, with the escapes of Java's `StreamTokenizer`.
    fn quoted(&mut self) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.rest.next_if(|it| !matches!(it, '\n' | '\r'))? {
                '"' => return Some(text),
                '\\' => self.escaped()?,
                other => other,
            });
        }
    }

    fn escaped(&mut self) -> Option<char> {
        Some(match self.next()? {
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            first @ '0'..='7' => {
                let more = std::iter::from_fn(|| self.rest.next_if(|it| it.is_digit(8)));
                let more = more.take(if first <= '3' { 2 } else { 1 });
                u8::from_str_radix(&String::from_iter([first].into_iter().chain(more)), 8)
                    .ok()?
                    .into()
            }
            other => other,
        })
    }

    fn require(&mut self, mark: char, what: &'static str) -> Result<(), JaasError> {
        if self.skip(mark)? { Ok(()) } else { Err(self.expected(what)) }
    }

    /// Takes a mark, if it is next.
    fn skip(&mut self, mark: char) -> Result<bool, JaasError> {
        Ok(self.peek()? == Some(mark) && self.next().is_some())
    }

    /// The next character that is not blank or in a comment.
    fn peek(&mut self) -> Result<Option<char>, JaasError> {
        loop {
            match self.rest.peek().copied() {
                Some('/') => self.comment()?,
                Some('#') => return Err(self.expected("`//` before a comment, and not `#`")),
                Some(blank) if blank.is_whitespace() => _ = self.next(),
                next => return Ok(next),
            }
        }
    }

    fn comment(&mut self) -> Result<(), JaasError> {
        let unended = self.expected("the end of the comment that starts here");
        match (self.next(), self.rest.next_if(|it| matches!(it, '/' | '*'))) {
            (_, Some('/')) => while self.rest.next_if(|it| !matches!(it, '\n' | '\r')).is_some() {},
            (_, Some(_)) => loop {
                match self.next() {
                    Some('*') if self.rest.next_if_eq(&'/').is_some() => break,
                    Some(_) => {}
                    None => return Err(unended),
                }
            },
            (_, None) => return Err(self.expected("double quotes around a value that has a `/`")),
        }
        Ok(())
    }

    fn next(&mut self) -> Option<char> {
        self.rest.next().inspect(|next| self.line += usize::from(*next == '\n'))
    }

    fn expected(&self, what: &'static str) -> JaasError {
        JaasError::Expected { line: self.line, what }
    }
}
