//! What no real client does, and what takes a clock. `tests/cluster/zookeeper/secured` has the rest.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_objects::namespace::Identity;
use tokio::time::Instant;

use super::authenticator::AUTH_XID;
use super::digest_md5::respond;
use super::port::Access;
use super::throttle::{MAX_WAIT, PENALTY, Throttle};
use super::*;
use crate::protocol::{Code, JuteReader, Put, op};

const XID: i32 = 7;

fn security(settings: SecuritySettings) -> Security {
    let jaas = r#"Server { Module required user_ana="secret" user_root="toor"; };"#;
    let users = JaasSection::parse(jaas.as_bytes(), "Server").unwrap().users;
    let superusers = vec![Identity::sasl("root"), Identity::digest("root:toor")];
    Security::new(SecuritySettings { users, superusers, ..settings })
}

fn usual() -> Security {
    security(SecuritySettings::default())
}

fn connect(security: &Security, host: u8) -> Authenticator {
    Authenticator::new(security.clone(), [10, 0, 0, host].into(), Access::Sessions(None))
}

fn packet(opcode: i32, body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Vec<u8> {
    std::mem::take(body(Vec::new().int(XID).int(opcode)))
}

async fn send_token(client: &mut Authenticator, token: &[u8]) -> Answer {
    client.answer(&packet(op::SASL, |out| out.buffer(Some(token)))).await
}

async fn add_auth(client: &mut Authenticator, scheme: &str, credentials: &str) -> Answer {
    client.answer(&packet(op::AUTH, |out| out.int(0).text(scheme).text(credentials))).await
}

/// The xid, the code and the body of each packet.
fn replies(answer: &Answer) -> Vec<(i32, Code, &[u8])> {
    let (mut input, mut all) = (JuteReader(&answer.reply), Vec::new());
    while let Ok(Some(packet)) = input.buffer() {
        let mut packet = JuteReader(packet);
        let (xid, _zxid) = (packet.int().unwrap(), packet.long().unwrap());
        all.push((xid, Code(packet.int().unwrap()), packet.0));
    }
    all
}

/// Asks for a challenge, and gives the response to it.
async fn response(client: &mut Authenticator, user: &str, password: &str) -> String {
    let answer = send_token(client, b"").await;
    let challenge = JuteReader(replies(&answer)[0].2).buffer().unwrap().unwrap();
    respond(challenge, user, password).unwrap().0
}

async fn log_in(client: &mut Authenticator, user: &str, password: &str) -> Answer {
    let response = response(client, user, password).await;
    send_token(client, response.as_bytes()).await
}

async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_right_password_waits_behind_its_own_hosts_wrong_ones() {
    let security = &usual();
    let attempt = async |(host, user, password)| {
        let (answer, wait) = timed(log_in(&mut connect(security, host), user, password)).await;
        (answer.refusal, wait)
    };
    let attempts =
        [(1, "ana", "guess"), (1, "eve", "secret"), (1, "ana", "secret"), (2, "ana", "secret")];
    let expected = [
        (Some(AuthError::WrongPassword("ana".into())), PENALTY),
        (Some(AuthError::UnknownUser), 2 * PENALTY),
        (None, 2 * PENALTY),
        (None, Duration::ZERO),
    ];
    assert_eq!(join_all(attempts.map(attempt)).await, expected);
    assert_eq!(attempt((1, "ana", "secret")).await, (None, Duration::ZERO));
    assert_eq!(security.failures(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_guesses_too_fast_learns_nothing() {
    let security = &usual();
    let room = MAX_WAIT.div_duration_f64(PENALTY) as usize;
    let passwords = std::iter::repeat_n("guess", room + 1).chain(["secret"]);
    let attempt = async |password| log_in(&mut connect(security, 1), "ana", password).await;
    let answers = join_all(passwords.map(attempt)).await;
    assert!(answers[..room].iter().all(|answer| !answer.reply.is_empty()));
    for Answer { reply, identities, refusal } in &answers[room..] {
        assert!(reply.is_empty() && identities.is_empty());
        assert_eq!(*refusal, Some(AuthError::TooManyGuesses));
    }
}

#[test]
fn a_host_cannot_change_its_queue_by_changing_its_address() {
    let (throttle, now) = (Throttle::default(), Instant::now());
    let book = |host: &str| throttle.book(host.parse::<IpAddr>().unwrap(), true, now).unwrap();
    let waits = ["10.0.0.1", "::ffff:10.0.0.1", "fd00::1", "fd00::2", "fd00:0:0:1::1"].map(book);
    assert_eq!(waits, [1, 2, 1, 2, 1].map(|place| place * PENALTY));
}

#[tokio::test(start_paused = true)]
async fn only_the_superusers_digest_can_be_wrong() {
    let client = &mut connect(&usual(), 1);
    for (credentials, is_super, wait) in [
        ("ana:any", false, Duration::ZERO),
        ("root:guess", false, PENALTY),
        ("root:toor", true, Duration::ZERO),
    ] {
        let (answer, waited) = timed(add_auth(client, "digest", credentials)).await;
        assert_eq!((replies(&answer), waited), (vec![(XID, Code::OK, &[][..])], wait));
        assert_eq!(answer.identities.contains(&Identity::superuser()), is_super);
        assert_eq!(answer.identities.last(), Some(&Identity::digest(credentials)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_is_good_only_as_it_is_and_where_it_was_asked_for() {
    let security = &usual();
    let (first, second) = (&mut connect(security, 1), &mut connect(security, 1));
    let (overheard, _) =
        (response(first, "root", "toor").await, response(second, "root", "toor").await);
    let answer = send_token(first, overheard.as_bytes()).await;
    assert_eq!(answer.identities, [Identity::superuser(), Identity::sasl("root")]);
    for client in [first, second] {
        let answer = send_token(client, overheard.as_bytes()).await;
        assert!(matches!(answer.refusal, Some(AuthError::Exchange(_))));
    }

    for (from, to) in [
        ("\"ana\"", "\"root\""),
        ("charset", "username=root,charset"),
        ("charset", "authzid=root,charset"),
        ("qop=auth", "qop=auth-conf"),
        ("nc=00000001", "nc=00000002"),
        ("zookeeper/", "imap/"),
        ("response=", "response=,other="),
        ("response=", "response=\""),
        ("charset", &format!("padding={},charset", "x".repeat(4096))),
    ] {
        let client = &mut connect(security, 1);
        let changed = response(client, "ana", "secret").await.replace(from, to);
        let answer = send_token(client, changed.as_bytes()).await;
        assert!(answer.refusal.is_some() && answer.identities.is_empty(), "{to}");
    }
}

#[tokio::test]
async fn a_mechanism_that_is_not_set_up_is_refused_in_both_ways_that_clients_heed() {
    for (token, why) in [
        (&b""[..], AuthError::NoUsers),
        (b"\x60\x01", AuthError::NoKeytab),
        (b"\0ana\0secret", AuthError::UnknownMechanism),
    ] {
        let answer = send_token(&mut connect(&Security::default(), 1), token).await;
        let no_token = &(-1_i32).to_be_bytes()[..];
        let expected = [(XID, Code::AUTH_FAILED, no_token), (AUTH_XID, Code::AUTH_FAILED, &[])];
        assert_eq!((replies(&answer), answer.refusal.clone()), (expected.into(), Some(why)));
    }
    for scheme in ["sasl", "x509", "super", "world"] {
        let answer = add_auth(&mut connect(&usual(), 1), scheme, "").await;
        assert_eq!(replies(&answer), [(XID, Code::AUTH_FAILED, &[][..])]);
    }
}

#[tokio::test]
async fn only_a_required_scheme_opens_the_gate() {
    let required = vec![Scheme::X509, Scheme::Sasl];
    let security = &security(SecuritySettings { required, ..SecuritySettings::default() });
    let (ping, client) = (packet(op::PING, |out| out), &mut connect(security, 1));
    add_auth(client, "digest", "root:toor").await;
    assert!(client.gate().intercepts(&ping));
    assert_eq!(replies(&client.answer(&ping).await)[0], (XID, Code::AUTH_REQUIRED, &[][..]));

    let client = &mut connect(security, 1);
    log_in(client, "ana", "secret").await;
    assert!(!client.gate().intercepts(&ping));
}

#[tokio::test]
async fn a_jaas_file_is_read_however_it_was_saved() {
    let file = "\u{feff}// Users\r\n\r\nClient { Module required user_ana=\"other\"; };\r\n\
        Server{ /* two * modules */\r\n\ta.b.First REQUIRED\r\n user_ana = \"a\\\"b\\\\;//\\101\"\r\n\
        \"user_é\"=word-1; a.b.Second optional keyTab=\"file:/k\" principal=\"zk/h@R\" debug=true;};";
    let JaasSection { users, keytab, principal } =
        JaasSection::parse(file.as_bytes(), "Server").unwrap();
    assert_eq!((keytab, principal), (Some("/k".into()), Some("zk/h@R".into())));
    let security = Security::new(SecuritySettings { users, ..SecuritySettings::default() });
    for (user, password) in [("ana", "a\"b\\;//A"), ("é", "word-1")] {
        let answer = log_in(&mut connect(&security, 1), user, password).await;
        assert_eq!(answer.identities, [Identity::sasl(user)]);
    }
}

#[test]
fn a_fault_in_a_jaas_file_is_placed_and_not_quoted() {
    for (file, complaint) in [
        ("Server {\nM required\nuser_a=\"hunter2\"\n};", "line 4: expected an option, or `;`"),
        ("Server {\nM required user_a=\"hunter2;\n};", "line 2: expected a closing quote"),
        ("Server {\nM required user_a=hunter2 hunter2;\n};", "line 2: expected `=`"),
        ("Server {\nM user_a=\"hunter2\";\n};", "line 2: expected `required`"),
        ("Server { M required user_a=\"${hunter2}\"; };", "line 1: a gateway has no Java prop"),
        ("Server { M required user_a=\"\"; };", "line 1: a password is empty"),
        ("Server { M required keyTab=/hunter2; };", "line 1: expected double quotes"),
        ("Server { M required user_a=hunter2; }", "line 1: expected `;` after `}`"),
        ("\n/* hunter2\n\n", "line 2: expected the end of the comment"),
        ("# hunter2\nServer {};", "line 1: expected `//` before a comment"),
        ("Server {}; Server {};", "it has the section \"Server\" twice"),
        ("Client {};", "it has no section \"Server\""),
        ("S\0e\0", "it is not UTF-8"),
    ] {
        let error = JaasSection::parse(file.as_bytes(), "Server").unwrap_err().to_string();
        assert!(error.starts_with(complaint) && !error.contains("hunter2"), "{file}: {error}");
    }
}

#[test]
fn the_host_and_the_realm_go_each_by_its_own_setting() {
    let shorten = |removes_host, removes_realm, principal| {
        Shortening { removes_host, removes_realm, ..Shortening::default() }
            .shorten(principal, Some("HOME"))
    };
    assert_eq!(shorten(false, false, "hdfs/nn@HOME"), "hdfs/nn@HOME");
    assert_eq!(shorten(true, false, "hdfs/nn@HOME"), "hdfs@HOME");
    assert_eq!(shorten(false, true, "hdfs/nn@HOME"), "hdfs/nn");
    assert_eq!(shorten(true, true, "hdfs/nn@HOME"), "hdfs");
    for whole in ["hdfs/nn@AWAY", "hdfs/nn", "hdfs/a/b@HOME", r"hdfs\@x@HOME"] {
        assert_eq!(shorten(true, true, whole), whole);
    }
}

#[test]
fn a_bad_rule_is_named() {
    for (rules, complaint) in [
        ("DEFAULT RULE:[1:$1]/L", "\"/L\" is neither"),
        ("RULE:[1:$2]", "\"RULE:[1:$2]\" has a `$` that is not one of $0 to $1"),
        ("RULE:[1:$1]([)", "\"RULE:[1:$1]([)\" has a bad pattern"),
    ] {
        let error = rules.parse::<Rules>().unwrap_err().to_string();
        assert!(error.starts_with(complaint), "{error}");
    }
}
