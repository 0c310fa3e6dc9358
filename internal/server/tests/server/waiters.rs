use std::time::{Duration, Instant};

use milonga_server::shell::Waiters;
use milonga_server::shell::limits::MAX_WAITERS;

#[test]
fn each_waiter_leaves_once_by_news_or_by_deadline() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut waiters = Waiters::default();
    for (key, deadline, name) in [(5, 1, "a"), (7, 3, "b"), (5, 4, "c"), (7, 2, "d")] {
        waiters.add(key, at(deadline), name).unwrap();
    }
    assert!(waiters.contains(..=5) && !waiters.contains(..5));
    assert_eq!(waiters.wake(..7), [(at(1), "a"), (at(4), "c")]);
    assert!(!waiters.contains(..7));
    assert_eq!((waiters.deadline(), waiters.expire(at(1))), (Some(at(2)), None));
    assert_eq!([(); 3].map(|()| waiters.expire(at(9))), [Some("d"), Some("b"), None]);
    assert!(waiters.is_empty() && !waiters.contains(..));
}

#[test]
fn one_waiter_too_many_is_given_back() {
    let (mut waiters, now) = (Waiters::default(), Instant::now());
    (0..MAX_WAITERS).for_each(|key| waiters.add(key, now, key).unwrap());
    assert_eq!(waiters.add(0, now, 7), Err(7));
    waiters.wake(..1);
    assert_eq!(waiters.add(0, now, 7), Ok(()));
}
