//! The hashes by which each side shows that it knows a password.

/// How often a nonce has been used. No exchange is resumed.
pub(super) const FIRST_USE: &str = "00000001";

/// The hash of a user, a realm and a password.
#[derive(Clone, Copy, Default)]
pub(super) struct Secret([u8; 16]);

impl Secret {
    pub(super) fn new(user: &str, realm: &str, password: &str) -> Self {
        // Each is hashed in Latin-1 if that can hold it.
        let [user, realm, password] = [user, realm, password].map(|text| {
            let latin: Result<Vec<_>, _> = text.chars().map(u8::try_from).collect();
            latin.unwrap_or_else(|_| text.into())
        });
        Self(hash(&[&user, &realm, &password]).0)
    }
}

/// All that goes into one exchange's hashes.
pub(super) struct Proof<'a> {
    pub(super) secret: Secret,
    pub(super) nonce: &'a [u8],
    pub(super) cnonce: &'a [u8],
    pub(super) authzid: Option<&'a [u8]>,
    pub(super) uri: &'a [u8],
}

impl Proof<'_> {
    pub(super) fn of_client(&self) -> String {
        self.with_method(b"AUTHENTICATE")
    }

    pub(super) fn of_server(&self) -> String {
        self.with_method(b"")
    }

    fn with_method(&self, method: &[u8]) -> String {
        let Self { secret, nonce, cnonce, authzid, uri } = *self;
        let session = Vec::from_iter([&secret.0[..], nonce, cnonce].into_iter().chain(authzid));
        let (session, request) = (hex(&session), hex(&[method, uri]));
        hex(&[session.as_bytes(), nonce, FIRST_USE.as_bytes(), cnonce, b"auth", request.as_bytes()])
    }
}

fn hash(parts: &[&[u8]]) -> md5::Digest {
    md5::compute(parts.join(&b':'))
}

fn hex(parts: &[&[u8]]) -> String {
    format!("{:x}", hash(parts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rfcs_example_has_its_hashes() {
        let proof = Proof {
            secret: Secret::new("chris", "elwood.innosoft.com", "secret"),
            nonce: b"OA6MG9tEQGm2hh",
            cnonce: b"OA6MHXh6VqTrRk",
            authzid: None,
            uri: b"imap/elwood.innosoft.com",
        };
        assert_eq!(proof.of_client(), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(proof.of_server(), "ea40f60335c427b5527b84dbabcdfffd");
    }
}
