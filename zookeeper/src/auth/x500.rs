//! A certificate's subject, spelt as Java's `X500Principal.getName()` spells it.
//!
//! ZooKeeper compares `x509` ids as text, so its ACLs match no other spelling. This is RFC 2253 with
//! Java's own choice of keywords and escapes.

use std::borrow::Cow;

use x509_parser::asn1_rs::{Any, Class, Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];
const STRINGS: [Tag; 6] = [
    Tag::Utf8String,
    Tag::PrintableString,
    Tag::T61String,
    Tag::Ia5String,
    Tag::GeneralString,
    Tag::BmpString,
];
/// These are escaped only at the ends of a value.
const BLANKS: [char; 2] = [' ', '\r'];

/// The subject of a certificate in DER.
pub(super) fn subject(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let mut names = Vec::new();
    for name in certificate.subject().iter() {
        names.push(name.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    names.reverse();
    Some(names.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let value = match keyword.and_then(|_| text(value)) {
        Some(text) => escape(&text),
        None => {
            let digits = value.to_der_vec().ok()?.into_iter().map(|byte| format!("{byte:02x}"));
            format!("#{}", String::from_iter(digits))
        }
    };
    Some(format!("{}={value}", keyword.unwrap_or(&number)))
}

/// A value's characters, if it is a kind of string that Java prints. Java 17 takes them all for UTF-8.
fn text<'a>(value: &Any<'a>) -> Option<Cow<'a, str>> {
    let is_printed = value.class() == Class::Universal && STRINGS.contains(&value.tag());
    is_printed.then(|| String::from_utf8_lossy(value.data))
}

fn escape(text: &str) -> String {
    let start = text.len() - text.trim_start_matches(BLANKS).len();
    let inner = start..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        match character {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) => {
                escaped.extend(['\\', character]);
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
