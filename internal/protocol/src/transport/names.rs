//! Looking up names, so that a name server which hangs holds up nothing that can do without it.
//!
//! A lookup cannot be cancelled. On tokio's blocking pool, callers that give up and try again would
//! take thread after thread, until none was left for other names or for files. Here each name has
//! at most one lookup, on a thread of its own, and its last answer stands in for a late one.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a lookup has before the last answer is used. One that ends later still replaces it.
const FRESH_PATIENCE: Duration = Duration::from_millis(50);
/// Beyond this many names, one that nobody is looking up is forgotten for each new one.
const MAX_NAMES: usize = 4096;

type Lookup = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

/// The addresses of a host, each with port 0.
pub async fn resolve(host: &str) -> io::Result<Vec<SocketAddr>> {
    static SYSTEM: LazyLock<NameCache> =
        LazyLock::new(|| NameCache::new(|host| Ok((host, 0).to_socket_addrs()?.collect())));
    match host.parse() {
        Ok(ip) => Ok(vec![SocketAddr::new(ip, 0)]),
        Err(_) => SYSTEM.resolve(host).await,
    }
}

struct NameCache {
    lookup: Arc<Lookup>,
    known: Mutex<BTreeMap<String, watch::Sender<Name>>>,
}

#[derive(Default)]
struct Name {
    /// From the last lookup that succeeded.
    addresses: Vec<SocketAddr>,
    /// Of the last that failed.
    failure: String,
    /// When the one that is running began.
    asked_at: Option<Instant>,
}

impl Name {
    fn answer(&mut self, answer: io::Result<Vec<SocketAddr>>) {
        self.asked_at = None;
        match answer {
            Ok(addresses) if addresses.is_empty() => self.failure = "it has no address".into(),
            Ok(addresses) => self.addresses = addresses,
            Err(error) => self.failure = error.to_string(),
        }
    }
}

impl NameCache {
    fn new(lookup: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static) -> Self {
        Self { lookup: Arc::new(lookup), known: Mutex::default() }
    }

    async fn resolve(&self, host: &str) -> io::Result<Vec<SocketAddr>> {
        let (mut name, asked_at) = self.ask(host);
        let patience = FRESH_PATIENCE.saturating_sub(asked_at.elapsed());
        if name.borrow().addresses.is_empty() {
            let _ = name.changed().await;
        } else if !patience.is_zero() {
            let _ = timeout(patience, name.changed()).await;
        }
        match &*name.borrow() {
            Name { addresses, failure, .. } if addresses.is_empty() => {
                Err(io::Error::other(failure.clone()))
            }
            Name { addresses, .. } => Ok(addresses.clone()),
        }
    }

    /// Starts a lookup, unless one is running, and says when it began. The receiver sees a change
    /// when it has ended.
    fn ask(&self, host: &str) -> (watch::Receiver<Name>, Instant) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MAX_NAMES && !known.contains_key(host) {
            known.extract_if(.., |_, name| name.borrow().asked_at.is_none()).next();
        }
        let name = known.entry(host.into()).or_default().clone();
        drop(known);
        let (receiver, now, mut running) = (name.subscribe(), Instant::now(), None);
        name.send_if_modified(|name| {
            running = name.asked_at;
            name.asked_at.get_or_insert(now);
            false
        });
        if running.is_none() {
            let (lookup, host, answered) = (self.lookup.clone(), host.to_owned(), name.clone());
            let look_up = move || {
                let answer = lookup(&host);
                answered.send_modify(|name| name.answer(answer));
            };
            if let Err(error) = thread::Builder::new().name("lookup".into()).spawn(look_up) {
                name.send_modify(|name| name.answer(Err(error)));
            }
        }
        (receiver, running.unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    type Answer = io::Result<Vec<SocketAddr>>;

    fn at(host: u8) -> Vec<SocketAddr> {
        vec![([127, 0, 0, host], 0).into()]
    }

    /// Each lookup of `slow` hangs until it is sent an answer, and is counted.
    fn names() -> (NameCache, mpsc::Sender<Answer>, Arc<AtomicUsize>) {
        let ((answers, next), lookups) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
        let (next, count) = (Mutex::new(next), lookups.clone());
        let names = NameCache::new(move |host| match host {
            "slow" => {
                count.fetch_add(1, SeqCst);
                next.lock().unwrap().recv().map_err(io::Error::other)?
            }
            _ => Ok(at(9)),
        });
        (names, answers, lookups)
    }

    #[tokio::test]
    async fn a_lookup_that_hangs_takes_one_thread_and_delays_no_other() {
        let (names, answers, lookups) = names();
        assert!((0..1000).all(|_| names.resolve("slow").now_or_never().is_none()));
        assert_eq!(names.resolve("other").await.unwrap(), at(9));
        let answer = async { answers.send(Err(io::Error::other("no such name"))).unwrap() };
        let (resolved, ()) = tokio::join!(biased; names.resolve("slow"), answer);
        assert_eq!(resolved.unwrap_err().to_string(), "no such name");
        assert_eq!(lookups.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn the_last_answer_serves_until_there_is_a_new_one() {
        let (names, answers, _) = names();
        answers.send(Ok(at(1))).unwrap();
        assert_eq!(names.resolve("slow").await.unwrap(), at(1));
        assert_eq!(names.resolve("slow").await.unwrap(), at(1));
        assert_eq!(names.resolve("slow").now_or_never().unwrap().unwrap(), at(1));

        for (answer, expected) in [(Err(io::Error::other("it is down")), at(1)), (Ok(at(2)), at(2))]
        {
            let (mut name, _) = names.ask("slow");
            answers.send(answer).unwrap();
            name.changed().await.unwrap();
            assert_eq!(names.resolve("slow").await.unwrap(), expected);
        }
    }
}
