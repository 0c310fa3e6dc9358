//! Running many seeds on every core.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

/// Runs each seed, and adds its result to a total, in no set order.
pub(crate) fn spread<R, T: Default + Send>(
    seeds: Range<u64>,
    run: impl Fn(u64) -> R + Sync,
    add: impl Fn(&mut T, u64, R) + Sync,
) -> T {
    let (seeds, total) = (Mutex::new(seeds), Mutex::<T>::default());
    let next = || seeds.lock().expect("no holder panics").next();
    let work = || {
        while let Some(seed) = next() {
            let result = run(seed);
            add(&mut total.lock().expect("no holder panics"), seed, result);
        }
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    total.into_inner().expect("no holder panics")
}
