//! The ways in for `tests/fuzz`, which alone compiles this.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use futures_util::FutureExt;
use milonga_objects::namespace::Identity;
use tokio::runtime::{Builder, Runtime};

use super::port::Access;
use super::{Authenticator, JaasSection, Scheme, Security, SecuritySettings, Shortening, x500};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().expect("it starts"));

/// Gives a connection's packets to its authenticator. They cannot know its nonce, so they must
/// never log in.
pub fn fuzz_packets(packets: &[&[u8]]) {
    let _timers = RUNTIME.enter();
    let (required, superusers) = (vec![Scheme::Sasl], vec![Identity::sasl("user")]);
    let mut settings = SecuritySettings { required, superusers, ..SecuritySettings::default() };
    settings.users.insert("user", "secret");
    let (security, peer) = (Security::new(settings), Ipv4Addr::LOCALHOST.into());
    let mut authenticator = Authenticator::new(security, peer, Access::Sessions(None));
    for packet in packets {
        assert!(authenticator.gate().intercepts(packet));
        // One that is not answered at once is a wrong password.
        if authenticator.answer(packet).now_or_never().is_none_or(|it| it.refusal.is_some()) {
            break;
        }
    }
    assert!(!authenticator.identities().contains(&Identity::superuser()));
}

/// Reads bytes as a certificate, as a JAAS file, and as a principal with rules on the next line.
pub fn fuzz_text(text: &[u8]) {
    let _ = (x500::subject(text), JaasSection::parse(text, "Server"));
    if let Some((principal, rules)) = String::from_utf8_lossy(text).split_once('\n')
        && let Ok(rules) = rules.parse()
    {
        Shortening { rules, ..Shortening::default() }.shorten(principal, Some("REALM"));
    }
}
