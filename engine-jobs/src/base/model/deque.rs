//! What the scheduler may assume of crossbeam-deque: each item goes to one taker, who sees what
//! came before its push. A length may be out of date, a steal may lose a race, and nothing fences.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::atomic::AtomicUsize;

struct Deque<T> {
    len: AtomicUsize,
    /// Changed along with `len`, with no switch between the two.
    items: Mutex<VecDeque<T>>,
}

impl<T> Deque<T> {
    fn take(&self, len: usize, end: fn(&mut VecDeque<T>) -> Option<T>) -> Option<T> {
        self.len.compare_exchange(len, len.checked_sub(1)?, Acquire, Relaxed).ok()?;
        end(&mut self.items.lock().unwrap())
    }
}

pub(crate) struct Worker<T>(Arc<Deque<T>>);
pub(crate) struct Stealer<T>(Arc<Deque<T>>);
pub(crate) struct Steal<T>(Option<T>);

impl<T> Worker<T> {
    pub fn new_lifo() -> Self {
        Self(Arc::new(Deque { len: AtomicUsize::new(0), items: Mutex::default() }))
    }

    pub fn stealer(&self) -> Stealer<T> {
        Stealer(self.0.clone())
    }

    pub fn len(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&self, item: T) {
        self.0.len.fetch_add(1, Release);
        self.0.items.lock().unwrap().push_back(item);
    }

    pub fn pop(&self) -> Option<T> {
        let mut lens = std::iter::repeat_with(|| self.len()).take_while(|&len| len > 0);
        lens.find_map(|len| self.0.take(len, VecDeque::pop_back))
    }
}

impl<T> Stealer<T> {
    pub fn len(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn steal(&self) -> Steal<T> {
        Steal(self.0.take(self.0.len.load(Relaxed), VecDeque::pop_front))
    }
}

impl<T> Steal<T> {
    pub fn success(self) -> Option<T> {
        self.0
    }
}
