//! Atomics with the standard library's interface. Each gets its word in the checker's memory on its
//! first use in an execution, so `new` is `const` and a `static` starts afresh.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use super::execution::{self, Checker, Execution};
use super::loom_memory::LoomWord;
use super::mutation::{at_this_site, both_at_this_site};
use super::weak_memory::{Fence, Moment};

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicIsize = Atomic<isize>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;
pub(crate) type AtomicU8 = Atomic<u8>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;

pub(crate) trait Bits: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

impl Bits for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

impl<T> Bits for *mut T {
    fn to_bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }
}

const FREED: u32 = u32::MAX;

/// The execution in which an atomic was last used, and its word there.
struct Place(Cell<(u32, usize)>);

impl Drop for Place {
    fn drop(&mut self) {
        // SAFETY: it is our own field. The write is volatile so that a late access finds it.
        unsafe { self.0.as_ptr().write_volatile((FREED, 0)) };
    }
}

impl Place {
    #[track_caller]
    fn get(&self) -> Option<usize> {
        // SAFETY: as in `drop`.
        let (serial, word) = unsafe { self.0.as_ptr().read_volatile() };
        assert_ne!(serial, FREED, "use of an atomic after it was freed");
        (serial == execution::serial()).then_some(word)
    }
}

pub(crate) struct Atomic<T> {
    initial: T,
    place: Place,
}

// SAFETY: a model's threads are all one real thread, and models run one at a time.
unsafe impl<T> Send for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Atomic<T> {}
impl<T> std::panic::RefUnwindSafe for Atomic<T> {}

enum Word {
    Loom(Rc<LoomWord>),
    Weak(usize),
}

/// Runs `$access` on the memory that is used with shuttle.
macro_rules! weakly {
    (|$memory:ident, $thread:ident, $rng:pat_param| $access:expr) => {
        execution::with(|Execution { checker, current, rng, .. }| match (checker, *current, rng) {
            (Checker::Shuttle($memory), $thread, $rng) => $access,
            (Checker::Loom(_), ..) => unreachable!("the word is shuttle's"),
        })
    };
}

impl<T: Bits> Atomic<T> {
    pub const fn new(initial: T) -> Self {
        Self { initial, place: Place(Cell::new((0, 0))) }
    }

    #[track_caller]
    fn word(&self) -> Word {
        let known = self.place.get();
        execution::with(|execution| {
            let index = known.unwrap_or_else(|| match &mut execution.checker {
                Checker::Loom(memory) => memory.add_word(self.initial.to_bits()),
                Checker::Shuttle(memory) => {
                    memory.add_word(self.initial.to_bits(), Moment::default())
                }
            });
            self.place.0.set((execution::serial(), index));
            match &execution.checker {
                Checker::Loom(memory) => Word::Loom(memory.word(index)),
                Checker::Shuttle(_) => Word::Weak(index),
            }
        })
    }

    #[track_caller]
    fn access<R>(&self, loom: impl FnOnce(&LoomWord) -> R, weak: impl FnOnce(usize) -> R) -> R {
        execution::step();
        match self.word() {
            Word::Weak(word) => weak(word),
            Word::Loom(word) => {
                let result = execution::away(|| loom(&word));
                // Other threads ran before the access took place, and may have freed it.
                self.place.get();
                result
            }
        }
    }

    #[track_caller]
    fn load_as(&self, order: Ordering) -> T {
        T::from_bits(self.access(
            |word| word.load(order),
            |word| weakly!(|memory, thread, rng| memory.load(thread, word, order, rng)),
        ))
    }

    #[track_caller]
    fn update_as(&self, orders: [Ordering; 2], change: impl Fn(T) -> Option<T>) -> Result<T, T> {
        let change = |old| change(T::from_bits(old)).map(T::to_bits);
        let result = self.access(
            |word| word.update(orders, &change),
            |word| weakly!(|memory, thread, _| memory.update(thread, word, orders, &change)),
        );
        result.map(T::from_bits).map_err(T::from_bits)
    }

    #[track_caller]
    fn exchange_as(&self, old: T, new: T, orders: [Ordering; 2]) -> Result<T, T> {
        self.update_as(orders, |seen| (seen.to_bits() == old.to_bits()).then_some(new))
    }

    #[track_caller]
    fn modify(&self, order: Ordering, change: impl Fn(T) -> T) -> T {
        let result = self.update_as([at_this_site(order), Relaxed], |old| Some(change(old)));
        result.unwrap_or_else(|_| unreachable!("the change never refuses"))
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        self.load_as(at_this_site(order))
    }

    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        let (order, value) = (at_this_site(order), value.to_bits());
        self.access(
            |word| word.store(value, order),
            |word| weakly!(|memory, thread, _| memory.store(thread, word, value, order)),
        );
    }

    #[track_caller]
    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.modify(order, |_| value)
    }

    #[track_caller]
    pub fn compare_exchange(&self, old: T, new: T, set: Ordering, get: Ordering) -> Result<T, T> {
        self.exchange_as(old, new, both_at_this_site(set, get))
    }

    #[track_caller]
    pub fn compare_exchange_weak(
        &self,
        old: T,
        new: T,
        set: Ordering,
        get: Ordering,
    ) -> Result<T, T> {
        self.compare_exchange(old, new, set, get)
    }

    #[track_caller]
    pub fn try_update(
        &self,
        set: Ordering,
        get: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let orders = both_at_this_site(set, get);
        let mut old = self.load_as(orders[1]);
        while let Some(new) = change(old) {
            match self.exchange_as(old, new, orders) {
                Ok(old) => return Ok(old),
                Err(seen) => old = seen,
            }
        }
        Err(old)
    }

    pub fn get_mut(&mut self) -> &mut T {
        if self.place.get().is_some() {
            self.initial = T::from_bits(match self.word() {
                Word::Loom(word) => word.newest(),
                Word::Weak(word) => weakly!(|memory, _thread, _| memory.newest(word)),
            });
            self.place.0.set((0, 0));
        }
        &mut self.initial
    }
}

macro_rules! integers {
    ($($int:ty),+) => {$(
        impl Bits for $int {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }

        integers!($int: fetch_add <$int>::wrapping_add, fetch_sub <$int>::wrapping_sub,
            fetch_or std::ops::BitOr::bitor, fetch_and std::ops::BitAnd::bitand, fetch_min Ord::min);
    )+};
    ($int:ty: $($name:ident $operation:expr),+) => {
        #[allow(dead_code)]
        impl Atomic<$int> {$(
            #[track_caller]
            pub fn $name(&self, value: $int, order: Ordering) -> $int {
                self.modify(order, |old| $operation(old, value))
            }
        )+}
    };
}

integers!(isize, u8, u32, u64, usize);

/// Unlike `new`, this knows when it runs. So shuttle checks that whoever uses the atomic was handed
/// it in good order, which vouches for the plain fields made along with it.
impl<T: Bits> From<T> for Atomic<T> {
    fn from(initial: T) -> Self {
        let atomic = Self::new(initial);
        execution::with(|execution| {
            if let Checker::Shuttle(memory) = &mut execution.checker {
                let made = memory.tick(execution.current);
                atomic.place.0.set((execution::serial(), memory.add_word(initial.to_bits(), made)));
            }
        });
        atomic
    }
}

impl<T: Bits> Default for Atomic<T> {
    fn default() -> Self {
        T::from_bits(0).into()
    }
}

impl<T> fmt::Debug for Atomic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Atomic")
    }
}

#[track_caller]
fn fence_of(kind: Fence, order: Ordering) {
    assert_eq!(order, SeqCst, "no other fence is modelled");
    if at_this_site(order) == SeqCst {
        execution::step();
        execution::with(|execution| match &mut execution.checker {
            Checker::Shuttle(memory) => memory.fence(execution.current, kind),
            // Where nothing can fence all threads, a compiler fence does nothing for us.
            _ if matches!(kind, Fence::Light) && !execution.can_fence_all_threads => {}
            Checker::Loom(_) => loom::sync::atomic::fence(SeqCst),
        });
    }
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    fence_of(Fence::Full, order);
}

#[track_caller]
pub(crate) fn compiler_fence(order: Ordering) {
    fence_of(Fence::Light, order);
}

#[track_caller]
pub(crate) fn fence_all_threads() {
    assert!(can_fence_all_threads());
    fence_of(Fence::Heavy, SeqCst);
}

pub(crate) fn can_fence_all_threads() -> bool {
    execution::with(|execution| execution.can_fence_all_threads)
}
