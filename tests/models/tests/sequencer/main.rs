//! Models of the state that the cores share. They compile the sequencer's own source files, with
//! loom's atomics in place of `sync`.
//!
//! Each explores every schedule with up to [`PREEMPTIONS`] preemptions. To go deeper:
//! `LOOM_MAX_PREEMPTIONS=4 cargo test --release -p milonga-models --test sequencer`.
#![allow(dead_code, reason = "the models do not call all of the files that they compile")]

#[path = "../../../../sequencer/src/grant.rs"]
mod grant;
#[path = "../../../../sequencer/src/issuer.rs"]
mod issuer;
#[path = "../../../../sequencer/src/slot.rs"]
mod slot;
#[path = "../../../../sequencer/src/table.rs"]
mod table;
#[path = "../../../../sequencer/src/term.rs"]
mod term;
#[path = "../../../../sequencer/src/watchers.rs"]
mod watchers;

#[path = "../../../../sequencer/tests/common/mod.rs"]
mod common;
mod sync;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use loom::thread::{self, JoinHandle};
use milonga_protocol::wire::{Epoch, Offset, Refusal, Reply, StreamId, Timestamp, Tokens};

use common::{BASE, History, OTHER_PROCESS, PROCESS, START, Token, layout, stream};
use grant::TokenRequest;
use issuer::Issuer;
use term::Terms;
use watchers::{Topic, Wakeups};

const PREEMPTIONS: usize = 3;
const A: StreamId = stream(1);
const B: StreamId = stream(2);
/// When every epoch starts. Loom replays an execution, so nothing else reads the clock.
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(body);
}

fn spawn<S: Send + Sync + 'static, T: 'static>(
    shared: &Arc<S>,
    core: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || core(&shared))
}

fn issuer() -> Arc<Issuer> {
    Arc::new(Issuer::new(&layout(1, BASE, PROCESS), *STARTED, 8))
}

/// A run that ends with one entry for each of `streams`, as far as it has entries.
fn request(count: u32, streams: &[StreamId]) -> TokenRequest {
    let places = (1..).map(|back| count.saturating_sub(back));
    TokenRequest { count, streams: streams.iter().copied().zip(places).collect() }
}

fn replies(issuer: &Issuer, now: Instant, requests: &[TokenRequest]) -> Vec<Reply> {
    let mut replies = Vec::new();
    issuer.grant(requests, now, &mut Wakeups::new(), &mut |reply| replies.push(reply));
    replies
}

fn take(issuer: &Issuer, requests: &[TokenRequest]) -> Vec<Token> {
    take_at(issuer, 0, requests)
}

/// On a core whose clock says that the epoch is `micros` old.
fn take_at(issuer: &Issuer, micros: u64, requests: &[TokenRequest]) -> Vec<Token> {
    let token =
        |(request, reply): (&TokenRequest, _)| Token::new(request.count, &request.streams, reply);
    let now = *STARTED + Duration::from_micros(micros);
    requests.iter().zip(replies(issuer, now, requests)).map(token).collect()
}

#[test]
fn times_never_fall_however_cores_with_different_clocks_race() {
    model(PREEMPTIONS, || {
        let issuer = issuer();
        let core = |micros| {
            move |issuer: &Issuer| {
                let tokens = take_at(issuer, micros, &[request(1, &[])]);
                assert!((micros..=3).contains(&(tokens[0].granted.time.0 - START.0)));
                tokens
            }
        };
        let others = [1, 3].map(|micros| spawn(&issuer, core(micros)));
        let mut tokens = core(2)(&issuer);
        tokens.extend(others.into_iter().flat_map(|core| core.join().unwrap()));
        History::check(tokens);
    });
}

#[test]
fn racing_grants_to_new_streams_have_exact_backpointers() {
    model(PREEMPTIONS, || {
        let issuer = issuer();
        let other = spawn(&issuer, |issuer| take(issuer, &[request(1, &[A]), request(2, &[A, B])]));
        let mut tokens = take(&issuer, &[request(1, &[A, B])]);
        tokens.extend(other.join().unwrap());
        tokens.extend(take(&issuer, &[request(1, &[A, B])]));
        History::check(tokens);
    });
}

#[test]
fn a_late_helper_never_moves_a_stream_back() {
    model(PREEMPTIONS, || {
        let issuer = issuer();
        let mut tokens = take(&issuer, &[request(3, &[A])]);
        let other = spawn(&issuer, |issuer| take(issuer, &[request(1, &[A])]));
        for streams in [&[][..], &[A]] {
            tokens.extend(take(&issuer, &[request(1, streams)]));
        }
        tokens.extend(other.join().unwrap());
        tokens.extend(take(&issuer, &[request(1, &[A])]));
        History::check(tokens);
    });
}

#[test]
fn a_tail_and_its_streams_last_offset_are_of_one_instant() {
    model(PREEMPTIONS, || {
        let issuer = issuer();
        let mut tokens = take(&issuer, &[request(3, &[A])]);
        let reader = spawn(&issuer, |issuer| issuer.tail(Some(A)));
        tokens.extend((0..2).flat_map(|_| take(&issuer, &[request(1, &[A])])));
        let seen = reader.join().unwrap();
        assert!(seen.tail >= Offset(BASE.0 + 3), "the tail is stale");
        assert_eq!(seen.last, History::check(tokens).last(A, seen.tail));
    });
}

#[test]
fn a_tail_is_exact_while_two_cores_grant() {
    model(PREEMPTIONS - 1, || {
        let issuer = issuer();
        let mut tokens = take(&issuer, &[request(1, &[A])]);
        let cores = [1, 2].map(|n| spawn(&issuer, move |issuer| take(issuer, &[request(n, &[A])])));
        let seen = issuer.tail(Some(A));
        tokens.extend(cores.into_iter().flat_map(|core| core.join().unwrap()));
        assert_eq!(seen.last, History::check(tokens).last(A, seen.tail));
    });
}

/// A follower watches while `grants` grants are made to stream A, after `earlier` others. If it
/// misses any, the first of those must wake it.
fn no_wake_up_is_lost(topic: Topic, earlier: u64, grants: u64) {
    const FOLLOWER: usize = 5;
    model(PREEMPTIONS, move || {
        let issuer = issuer();
        (0..earlier).for_each(|_| drop(take(&issuer, &[request(1, &[A])])));
        let follower = spawn(&issuer, move |issuer| issuer.watch(topic, FOLLOWER));
        let mut wakeups = Wakeups::new();
        for _ in 0..grants {
            issuer.grant(&[request(1, &[A])], *STARTED, &mut wakeups, &mut drop);
        }
        if follower.join().unwrap() != issuer.tail(topic) {
            assert!(wakeups.get(&FOLLOWER).is_some_and(|topics| topics.contains(&topic)));
        }
    });
}

#[test]
fn a_follower_of_the_log_sees_a_grant_or_is_told() {
    no_wake_up_is_lost(None, 0, 1);
}

#[test]
fn a_follower_of_a_stream_sees_a_grant_or_is_told() {
    no_wake_up_is_lost(Some(A), 1, 1);
}

#[test]
fn a_follower_of_a_stream_with_no_slot_sees_a_grant_or_is_told() {
    no_wake_up_is_lost(Some(A), 0, 1);
    no_wake_up_is_lost(Some(A), 0, 2);
}

#[test]
fn cores_that_race_to_add_the_last_stream_are_both_served() {
    model(PREEMPTIONS, || {
        let issuer = Arc::new(Issuer::new(&layout(1, BASE, PROCESS), *STARTED, 1));
        let other = spawn(&issuer, |issuer| take(issuer, &[request(1, &[A])]));
        let mut tokens = take(&issuer, &[request(1, &[A])]);
        tokens.extend(other.join().unwrap());
        History::check(tokens);
        assert_eq!(replies(&issuer, *STARTED, &[request(1, &[B])]), [Refusal::Full.into()]);
    });
}

#[test]
fn an_epoch_announced_on_two_cores_starts_once() {
    model(PREEMPTIONS, || {
        let terms = Arc::new(Terms::new(PROCESS, 8));
        let core = |terms: &Terms| {
            let layout = layout(2, BASE, PROCESS);
            let started = terms.announce(&layout, *STARTED).unwrap();
            (
                started,
                take(terms.current().issuer_of(layout.epoch_id()).unwrap(), &[request(1, &[])]),
            )
        };
        let other = spawn(&terms, core);
        let (ours, theirs) = (core(&terms), other.join().unwrap());
        assert_ne!(ours.0, theirs.0);
        History::check(ours.1.into_iter().chain(theirs.1).collect());
    });
}

#[test]
fn the_higher_of_two_racing_announcements_stands() {
    model(PREEMPTIONS, || {
        let terms = Arc::new(Terms::new(PROCESS, 8));
        let other =
            spawn(&terms, |terms| terms.announce(&layout(2, BASE, PROCESS), *STARTED).unwrap());
        assert!(terms.announce(&layout(3, BASE, OTHER_PROCESS), *STARTED).unwrap());
        other.join().unwrap();
        let term = terms.current();
        assert_eq!((term.epoch, term.issuer.is_some()), (Epoch(3), false));
    });
}

/// The obvious design, under the same check. Its stream even has a lock, and it is still wrong.
#[test]
#[should_panic(expected = "a wrong backpointer")]
fn fetch_add_and_then_an_update_loses_a_backpointer() {
    model(PREEMPTIONS, || {
        let shared = Arc::new((sync::AtomicU64::new(BASE.0), loom::sync::Mutex::new(None)));
        let core = |(tail, stream): &(sync::AtomicU64, loom::sync::Mutex<Option<Offset>>)| {
            let first = Offset(tail.fetch_add(1, SeqCst));
            let previous = vec![stream.lock().unwrap().replace(first)];
            Token::new(1, &[(A, 0)], Reply::Granted(Tokens { first, time: START, previous }))
        };
        let other = spawn(&shared, core);
        History::check(vec![core(&shared), other.join().unwrap()]);
    });
}

/// A clock that never falls is not enough either, unless it moves in the same step as the tail.
#[test]
#[should_panic(expected = "the time fell")]
fn fetch_add_and_then_a_shared_clock_lets_time_fall() {
    model(PREEMPTIONS, || {
        let shared = Arc::new([BASE.0, START.0].map(sync::AtomicU64::new));
        let core = |[tail, clock]: &[sync::AtomicU64; 2]| {
            let first = Offset(tail.fetch_add(1, SeqCst));
            let time = Timestamp(clock.fetch_add(1, SeqCst));
            Token::new(1, &[], Reply::Granted(Tokens { first, time, previous: Vec::new() }))
        };
        let other = spawn(&shared, core);
        History::check(vec![core(&shared), other.join().unwrap()]);
    });
}
