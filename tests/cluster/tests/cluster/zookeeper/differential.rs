//! The same made-up requests to ZooKeeper and to a gateway, which must answer alike.
//!
//! `MILONGA_ZK_SEEDS=200 scripts/test differential` tries more of them.
//!
//! A gateway follows ZooKeeper 3.9.4, whose jars `MILONGA_ZK_CLASSPATH` can name. The default is
//! Debian's 3.8.0, which has two faults that were fixed since. `replies.rs` has the right answers.
//!
//! - Its `exists` checks no ACL. So it is first asked `getData`, whose refusal counts as the answer.
//! - It answers a `create2` in a `multi` as a `create`. So it is sent none there.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use milonga_client::Bytes;
use milonga_zookeeper::client::{ZkClient, ZkReply};
use milonga_zookeeper::protocol::{Code, EVENT_XID, JuteReader, Malformed, Put, op};

use super::calls::{Calls, PERSISTENT, event};
use super::requests::{CREDENTIALS, Requests};
use super::{Server, Site};

const SEEDS: u64 = 8;
const STEPS: usize = 250;
const CLIENTS: usize = 3;

/// Numbers zxids and session ids as they first appear, so that what is equal on one side must be
/// equal on the other.
#[derive(Default)]
struct Aliases(BTreeMap<(bool, i64), usize>);

impl Aliases {
    fn of(&mut self, is_session: bool, number: i64) -> usize {
        let next = self.0.len() + 1;
        if number == 0 { 0 } else { *self.0.entry((is_session, number)).or_insert(next) }
    }

    fn stat(&mut self, input: &mut JuteReader<'_>) -> Result<String, Malformed> {
        let (czxid, mzxid, _ctime, _mtime) =
            (input.long()?, input.long()?, input.long()?, input.long()?);
        let (versions, owner) = ([input.int()?, input.int()?, input.int()?], input.long()?);
        let (sizes, pzxid) = ([input.int()?, input.int()?], input.long()?);
        let zxids = [czxid, mzxid, pzxid].map(|zxid| self.of(false, zxid));
        Ok(format!(
            "zxids {zxids:?} versions {versions:?} owner {} sizes {sizes:?}",
            self.of(true, owner)
        ))
    }

    /// A body as text, without what may differ: times, and the order of sets.
    fn body(&mut self, code: i32, input: &mut JuteReader<'_>) -> Result<String, Malformed> {
        let mut text = match code {
            op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL | op::SYNC => {
                input.text()?.into()
            }
            op::GET_DATA => format!("{:?}", input.buffer()?),
            op::GET_ACL => format!("{:?}", input.acl()?),
            op::GET_CHILDREN | op::GET_CHILDREN2 | op::GET_EPHEMERALS => {
                format!("{:?}", BTreeSet::from_iter(input.list(JuteReader::text)?))
            }
            op::WHO_AM_I => {
                format!("{:?}", BTreeSet::from_iter(input.list(|it| Ok([it.text()?, it.text()?]))?))
            }
            op::GET_ALL_CHILDREN_NUMBER | op::ADD_WATCH | op::ERROR => input.int()?.to_string(),
            op::MULTI | op::MULTI_READ => {
                let mut steps = String::new();
                while let (code, false, error) = (input.int()?, input.flag()?, input.int()?) {
                    write!(steps, "[{code} {error} {}]", self.body(code, input)?).unwrap();
                }
                steps
            }
            _ => String::new(),
        };
        let creates = matches!(code, op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL);
        let reads = matches!(code, op::EXISTS | op::GET_DATA | op::GET_ACL | op::GET_CHILDREN2);
        if creates || reads || matches!(code, op::SET_DATA | op::SET_ACL) {
            write!(text, " {}", self.stat(input)?).unwrap();
        }
        Ok(text)
    }
}

/// One server, and all that it has said since that was last compared.
struct Side<'a> {
    server: &'a Server,
    is_outdated: bool,
    clients: Vec<ZkClient>,
    aliases: Aliases,
    /// A zxid of some time ago, from which watches are set again.
    mark: i64,
    heard: Vec<String>,
}

/// What both sides are told to do.
#[derive(Debug)]
enum Step {
    /// Requests that are sent together.
    Send(Vec<(i32, Bytes)>),
    LogIn(&'static str),
    Mark,
    /// A new connection, which sets data, existence and child watches on these paths.
    Reattach([String; 3]),
    NewSession,
}

impl<'a> Side<'a> {
    async fn new(server: &'a Server, top: &str) -> Self {
        let mut clients = Vec::new();
        for _ in 0..CLIENTS {
            clients.push(server.client().await);
        }
        clients[0].create(top, b"", PERSISTENT).ok().await;
        let is_outdated = server.is_outdated().await;
        Self {
            server,
            is_outdated,
            clients,
            aliases: Aliases::default(),
            mark: 0,
            heard: Vec::new(),
        }
    }

    /// Notes the reply to a request with this code, and the events before it.
    async fn hear(&mut self, client: usize, code: i32, events_are_ordered: bool) {
        let first = self.heard.len();
        loop {
            let reply = self.clients[client].reply().await;
            if reply.xid == EVENT_XID {
                self.heard.push(format!("{client} event {:?}", event(&reply)));
                continue;
            }
            if !events_are_ordered {
                self.heard[first..].sort();
            }
            let (ZkReply { code: Code(error), .. }, input) = (&reply, &mut JuteReader(&reply.body));
            let body = if *error == 0 { self.aliases.body(code, input) } else { Ok(String::new()) };
            return self
                .heard
                .push(format!("{client} op {code} error {error} {body:?} {:?}", input.0));
        }
    }

    async fn hear_all(&mut self, client: usize, codes: Vec<i32>) {
        for code in codes {
            self.hear(client, code, true).await;
        }
    }

    /// Whether an `exists` with this body should be refused. If so, it notes that as the reply.
    async fn is_closed(&mut self, client: usize, body: &[u8]) -> bool {
        self.clients[client].read(op::GET_DATA, &JuteReader(body).text().unwrap(), false);
        // As the reply to a ping, its body is not parsed, so it gives no zxid an alias.
        self.hear(client, op::PING, true).await;
        let refusal = |code| format!("{client} op {code} error -102 Ok(\"\") []");
        let is_closed = self.heard.pop() == Some(refusal(op::PING));
        self.heard.extend(is_closed.then(|| refusal(op::EXISTS)));
        is_closed
    }

    async fn take(&mut self, who: usize, step: &Step) -> Vec<String> {
        let client = &mut self.clients[who];
        match step {
            Step::Send(requests) => {
                let mut unheard = Vec::new();
                for (code, body) in requests {
                    if self.is_outdated && *code == op::EXISTS {
                        self.hear_all(who, std::mem::take(&mut unheard)).await;
                        if self.is_closed(who, body).await {
                            continue;
                        }
                    }
                    self.clients[who].send(*code, |out| (out.extend_from_slice(body), out).1);
                    unheard.push(*code);
                }
                self.hear_all(who, unheard).await;
            }
            Step::LogIn(credentials) => drop(client.log_in(credentials).ok().await),
            Step::Mark => self.mark = client.session.zxid,
            Step::Reattach(paths) => {
                *client = self.server.attach(client.session.clone()).await.unwrap();
                client.send(op::SET_WATCHES, |out| {
                    paths
                        .iter()
                        .fold(out.long(self.mark), |out, path| out.list([path.as_str()], Put::text))
                });
                self.hear(who, op::SET_WATCHES, true).await;
            }
            Step::NewSession => {
                client.send(op::CLOSE_SESSION, |out| out);
                self.hear(who, op::CLOSE_SESSION, false).await;
                self.clients[who] = self.server.client().await;
            }
        }
        // The reply to a ping comes after every event so far. Ephemeral nodes end in any order.
        for client in &mut self.clients {
            client.send(op::PING, |out| out);
            client.flush().await.unwrap();
        }
        for client in 0..CLIENTS {
            self.hear(client, op::PING, !matches!(step, Step::NewSession)).await;
        }
        std::mem::take(&mut self.heard)
    }
}

fn make_up(requests: &mut Requests, lasting: bool) -> Step {
    match requests.random.u32(..50) {
        0 | 1 => Step::LogIn(CREDENTIALS[requests.random.usize(..2)]),
        2 => Step::Mark,
        3 if !lasting => Step::Reattach([(); 3].map(|()| requests.sound_path())),
        4 => Step::NewSession,
        _ => {
            let mut burst = vec![requests.next(lasting)];
            // ZooKeeper checks a write against an ACL that is still being replaced.
            while burst.last().unwrap().0 != op::SET_ACL && requests.random.bool() {
                burst.push(requests.next(lasting));
            }
            Step::Send(burst.into_iter().map(|(code, body)| (code, body.into())).collect())
        }
    }
}

#[tokio::test]
async fn zookeeper_and_a_gateway_answer_alike() {
    let (site, zookeeper) = tokio::join!(Site::start(), Server::zookeeper());
    let gateway = site.gateway("--sweep-interval 1h").await;
    let seeds = std::env::var("MILONGA_ZK_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let create2_in_multi = !zookeeper.is_outdated().await;
    let (mut said, mut differences) = (String::new(), Vec::new());
    for seed in 0..seeds {
        let mut requests = Requests {
            random: fastrand::Rng::with_seed(seed),
            top: format!("/{seed}"),
            create2_in_multi,
        };
        let (mut real, mut ours) =
            (Side::new(&zookeeper, &requests.top).await, Side::new(&gateway, &requests.top).await);
        for number in 0..STEPS {
            let who = requests.random.usize(..CLIENTS);
            let step = make_up(&mut requests, who == 0);
            let (expected, heard) = tokio::join!(real.take(who, &step), ours.take(who, &step));
            if let Some((ours, real)) = heard.iter().zip(&expected).find(|(a, b)| a != b) {
                let place = format!("seed {seed}, step {number}, client {who}");
                differences
                    .push(format!("{place}: {step:?}\n  gateway   {ours}\n  ZooKeeper {real}"));
                break;
            }
            said.extend(heard);
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    let errors =
        [8, 101, 102, 103, 108, 110, 111, 114, 121].map(|error| format!("error -{error} "));
    let events = [1, 2, 3, 4].map(|kind| format!("event ({kind},"));
    let closed = [format!("op {} error -102 ", op::EXISTS)];
    for wanted in errors.iter().chain(&events).chain(&closed) {
        assert!(said.contains(wanted), "no request led to {wanted}");
    }
}
