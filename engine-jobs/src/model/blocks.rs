//! The building blocks, with no workers around them.

use std::ptr::NonNull;

use super::support::*;
use crate::base::alarm::Alarm;
use crate::base::atomic::{AtomicBool, Relaxed, spin_until};
use crate::base::biased::Biased;
use crate::base::bit_set::AtomicBitSet;
use crate::base::list::{Linked, Links};
use crate::base::queue::{Queue, Queued};
use crate::base::word_lock::WordLock;

check!(alarm, NO_TIMERS, shuttle(2000), loom(8, [4, 6]), loom_self_fencing(8, [4, 6]));
fn alarm() {
    let (alarm, stored, reason) = (Alarm::default(), AtomicBool::new(false), Tracked::new(0));
    let mut saw_alarm = false;
    let check = || {
        stored.store(true, Relaxed);
        saw_alarm = alarm.is_raised() && reason.get() == 1;
    };
    let saw_store = beside(check, || {
        reason.set(1);
        alarm.raise(|_| false);
        stored.load(Relaxed)
    });
    assert!(saw_alarm || saw_store);
}

check!(biased_lock, NO_TIMERS, shuttle(4000), loom(8, [3, 5]), loom_self_fencing(8, [3, 4]));
fn biased_lock() {
    let count = Biased::<Tracked<usize>>::default();
    // SAFETY: one thread calls it.
    let own = || unsafe { count.own(|count| count.bump()) };
    beside(|| (0..2).for_each(|_| count.visit().bump()), || (0..2).for_each(|_| own()));
    assert_eq!(count.visit().get(), 4);
}

fn take_turns(lock: &WordLock<Tracked<usize>>, may_stick: bool, turns: usize) {
    for _ in 0..turns {
        // SAFETY: the lock is borrowed.
        unsafe {
            WordLock::with(lock, may_stick, |number, count| {
                count.bump();
                *number += 1;
            });
        }
    }
}

check!(word_lock, NO_TIMERS, shuttle(2000), loom(8, [3, 4]));
fn word_lock() {
    let lock = WordLock::new(0, Tracked::new(0));
    beside(|| take_turns(&lock, false, 2), || take_turns(&lock, false, 2));
    assert_eq!(lock.number(), 4);
}

// In a model, a lock sticks on its second turn in a row.
check!(sticky_lock, NO_TIMERS, shuttle(8000), loom(8, [2, 3]), loom_self_fencing(8, [2, 3]));
fn sticky_lock() {
    let lock = WordLock::new(0, Tracked::new(0));
    beside(|| take_turns(&lock, true, 2), || take_turns(&lock, true, 4));
    assert_eq!(lock.number(), 6);
}

check!(number_of_a_sticky_lock, NO_TIMERS, shuttle(1000), loom(8, [2, 4]));
fn number_of_a_sticky_lock() {
    let (lock, written) = (WordLock::new(0, Tracked::new(0)), [(); 3].map(|()| Tracked::new(0)));
    let write = || {
        for cell in &written {
            cell.set(1);
            take_turns(&lock, true, 1);
        }
    };
    beside(write, || {
        for (turn, cell) in written.iter().enumerate() {
            spin_until(|| lock.number() > turn);
            assert_eq!(cell.get(), 1);
        }
    });
}

// A claim from the second word tidies the first away, while a number arrives in it.
check!(bit_set, NO_TIMERS, shuttle(4000), loom(8, [3, 5]));
fn bit_set() {
    let (set, work) = (AtomicBitSet::new(128), Tracked::new(0));
    set.insert(0);
    set.insert(64);
    assert!(set.claim(0));
    let post = || {
        work.set(1);
        set.insert(1);
    };
    let take = || set.first().is_some_and(|t| t == 1 && set.claim(t) && work.get() == 1);
    let took_at_once = beside(post, || set.claim(64) && take());
    assert!(took_at_once != take());
    assert_eq!(set.first(), None);
}

check!(one_claim_of_a_number, NO_TIMERS, shuttle(500), loom(8, [3, 5]));
fn one_claim_of_a_number() {
    let (set, served) = (AtomicBitSet::new(64), Tracked::new(0));
    let serve = || set.first().filter(|&number| set.claim(number)).map_or((), |_| served.bump());
    beside(serve, || {
        set.insert(3);
        serve();
    });
    assert_eq!(served.get(), 1);
}

#[derive(Default)]
#[repr(C)]
struct Item(Links, Tracked<usize>);

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Item {}

impl Queued for Item {
    unsafe fn group(_: NonNull<Self>) -> usize {
        0
    }
}

check!(queue, NO_TIMERS, shuttle(2000), loom(16, [2, 4]), loom_self_fencing(16, [2, 3]));
fn queue() {
    let (items, (queue, victim)) = (<[Item; 3]>::default(), Queue::<Item>::new(1));
    // SAFETY: the items outlive both threads.
    let run = |item: NonNull<Item>| unsafe { item.as_ref() }.1.bump();
    let drain = |queue: &Queue<Item>| std::iter::from_fn(|| queue.pop_if(|_| true)).for_each(run);
    let thief = || {
        let (own, _) = Queue::new(1);
        own.steal(&victim).map(run);
        own.rescue(&victim, None);
        drain(&own);
    };
    beside(thief, || {
        for item in &items {
            item.1.set(10);
            // SAFETY: as above.
            unsafe { queue.push(item.into()) };
        }
        queue.offer_oldest(crate::base::queue::Share::Half);
        drain(&queue);
    });
    assert!(items.iter().all(|item| item.1.get() == 11));
}
