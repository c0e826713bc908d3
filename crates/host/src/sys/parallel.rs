//! Runs the same blocking work for many items at once, on threads.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Builder;

/// Does each on a thread of its own, since the work is waiting, and returns the results in order.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    map_on(Builder::new, items, work)
}

fn map_on<T: Send, R: Send>(
    new_thread: impl Fn() -> Builder,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    // If the system refuses a thread, its item stays in its slot and is done on this one.
    let slots = Vec::from_iter(items.into_iter().map(|item| Mutex::new(Some(item))));
    let run = &|slot: &Mutex<Option<T>>| {
        let item = locked(slot).take();
        item.map(&work)
    };
    std::thread::scope(|scope| {
        let start = |slot| (slot, new_thread().spawn_scoped(scope, move || run(slot)));
        let threads = Vec::from_iter(slots.iter().map(start));
        let results = threads
            .into_iter()
            .filter_map(|(slot, thread)| match thread {
                Ok(thread) => join(thread),
                Err(_) => run(slot),
            });
        results.collect()
    })
}

/// Does two things at once.
pub fn both<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let one = scope.spawn(one);
        let other = other();
        (join(one), other)
    })
}

/// One thread's panic need not stop the others.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn join<R>(thread: std::thread::ScopedJoinHandle<'_, R>) -> R {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_whose_thread_is_refused_is_still_done() {
        let (here, is_refused) = (std::thread::current().id(), std::cell::Cell::new(false));
        let every_other = || match is_refused.replace(!is_refused.get()) {
            true => Builder::new().stack_size(usize::MAX / 4),
            false => Builder::new(),
        };
        let done = map_on(every_other, 1..=3, |item| {
            (item, std::thread::current().id() == here)
        });
        assert_eq!(done, [(1, false), (2, true), (3, false)]);
    }
}
