//! The names that an ACL may have in the schemes `sasl` and `x509`.
//!
//! A request is judged by these whenever it is played, so they must never change.

/// Those that Java knows. Any other attribute is written as its number.
const KEYWORDS: &str = "C CN DC DNQ DNQUALIFIER EMAIL EMAILADDRESS GENERATION GIVENNAME INITIALS \
                        IP L O OU S SERIALNUMBER ST STREET SURNAME T UID";

/// Whether it has no realm, or is `name@realm` or `name/host@realm`.
pub(super) fn is_principal(name: &str) -> bool {
    name.split_once('@')
        .is_none_or(|(name, realm)| name.matches('/').count() <= 1 && !realm.contains(['/', '@']))
}

/// Whether it is a distinguished name: attributes, each written `keyword=value`.
pub(super) fn is_distinguished(name: &str) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let ends_attribute = |next: char| {
        let is_literal = std::mem::take(&mut is_escaped);
        is_escaped = !is_literal && next == '\\';
        is_quoted ^= !is_literal && next == '"';
        !is_literal && !is_quoted && matches!(next, ',' | ';' | '+')
    };
    let is_attribute = |text: &str| text.split_once('=').is_some_and(|(key, _)| is_keyword(key));
    name.is_empty() || (name.split(ends_attribute).all(is_attribute) && !is_quoted && !is_escaped)
}

fn is_keyword(text: &str) -> bool {
    let text = text.trim().to_ascii_uppercase();
    let number = text.strip_prefix("OID.").unwrap_or(&text);
    let is_arc = |arc: &str| !arc.is_empty() && arc.bytes().all(|byte| byte.is_ascii_digit());
    KEYWORDS.split(' ').any(|keyword| keyword == text)
        || (number.contains('.') && number.split('.').all(is_arc))
}
