//! The jobs' closures, side by side in an arena, with their types erased.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::any::Any;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::rc::Rc;

use bumpalo::Bump;

use super::pending::Pending;
use crate::base::atomic::{AtomicPtr, Relaxed};
use crate::base::error::Error;
use crate::context::Cx;
use crate::worker::{Task, TaskSet};

/// Why a job did not simply end. It is written through a reference, so that a small job can end in
/// a tail call.
pub(super) enum Exit {
    Failed(Box<Error>),
    /// It is a future, to be called again when this task has been woken.
    Pending(Task<Pending>),
    /// Passed *to* a future that will not be called again in this frame, so that it is dropped.
    Abandon,
}

/// All that a job is called with, behind one pointer, which keeps a batch's loop in registers.
pub(super) struct CallSite<'a> {
    pub cx: &'a Cx,
    pub state: *mut u8,
    /// Those of the frame.
    pub futures: &'a TaskSet,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    function: unsafe fn(*mut u8, &mut CallSite<'_>),
    closure: *mut u8,
}

impl Call {
    /// # Safety
    /// The closure is alive and not running, this thread is one that it may run on, and `state` is
    /// the frame's, with the job's fields free for it (G1).
    #[inline]
    pub unsafe fn run(self, site: &mut CallSite<'_>) {
        // SAFETY: the caller's promise.
        unsafe { (self.function)(self.closure, site) }
    }
}

/// What a job has left for others in this frame: a decision's count, or where a value or a module's state
/// is. Zero skips those that depend on it. Only the closures of its graph, and of the graphs that are
/// compiled with that one, may use it.
#[derive(Clone, Copy)]
pub(super) struct Slot(NonNull<AtomicPtr<u8>>);

// SAFETY: it points to an atomic.
unsafe impl Send for Slot {}

impl Slot {
    #[inline]
    pub fn get(self) -> *mut u8 {
        // SAFETY: the arena outlives the closures.
        unsafe { self.0.as_ref() }.load(Relaxed)
    }

    #[inline]
    pub fn set(self, content: *mut u8) {
        // SAFETY: as above.
        unsafe { self.0.as_ref() }.store(content, Relaxed);
    }
}

/// As `place.write(value)`. A graph declared anew mostly has the same bytes in the same places, and
/// leaving those alone keeps them in the caches of the workers that ran them.
///
/// # Safety
/// As for that, and the program has written to the place since it was allocated. An allocator may
/// hand out pages whose old bytes the kernel is free to drop until then.
#[inline(always)]
unsafe fn write_unless_there<T>(place: *mut T, value: T) {
    let (mut value, words) = (MaybeUninit::new(value), size_of::<T>() / size_of::<usize>());
    let (new, old) = (value.as_mut_ptr().cast::<usize>(), place.cast::<usize>());
    // SAFETY: both are valid and, where words are read, aligned. The compiler must take the first
    // block to have given every padding byte some value, and the second to have copied the
    // value, with its pointers' provenance, over the equal bytes.
    unsafe {
        if (1..=8).contains(&words) && align_of::<T>() >= align_of::<usize>() {
            std::arch::asm!("/* {} {} */", in(reg) new, in(reg) old, options(nostack, preserves_flags));
            if (0..words).all(|word| *new.add(word) == *old.add(word)) {
                std::arch::asm!("/* {} {} */", in(reg) new, in(reg) old, options(nostack, preserves_flags));
                return;
            }
        }
        place.copy_from_nonoverlapping(value.as_ptr(), 1);
    }
}

type Destructor = unsafe fn(*mut u8);

#[derive(Default)]
pub(super) struct Closures {
    pub calls: Vec<Call>,
    destructors: Vec<(Destructor, *mut u8)>,
    arena: Bump,
    /// Those of subgraphs.
    adopted: Vec<Bump>,
    /// The addresses in the arena, and how many places in `calls`, that `recycle` left written to.
    worn_addresses: Range<usize>,
    worn_calls: usize,
    /// The storage of values, which outlasts `recycle`, and how much of it is in use.
    values: Vec<Rc<dyn Any>>,
    values_used: usize,
}

impl Closures {
    /// # Safety
    /// `self` is recycled or dropped while what `closure` borrows is still alive.
    #[inline]
    pub unsafe fn push<F: FnMut(&mut CallSite<'_>)>(&mut self, closure: F) {
        let place = self.arena.alloc_layout(Layout::new::<F>()).as_ptr();
        let function = |f: *mut u8, site: &mut CallSite<'_>| {
            // SAFETY: `Call::run` passes the pointer made above, on its caller's terms.
            unsafe { (*f.cast::<F>())(site) }
        };
        let (call, len) = (Call { function, closure: place }, self.calls.len());
        // SAFETY: the place is the arena's gift, and `calls` has room for as many as it once had.
        unsafe {
            if len < self.worn_calls && self.worn_addresses.contains(&place.addr()) {
                write_unless_there(place.cast(), closure);
                write_unless_there(self.calls.as_mut_ptr().add(len), call);
                self.calls.set_len(len + 1);
            } else {
                place.cast::<F>().write(closure);
                self.calls.push(call);
            }
        }
        if std::mem::needs_drop::<F>() {
            // SAFETY: `drop_closures` passes the pointer made above, once.
            self.destructors.push((|f| unsafe { f.cast::<F>().drop_in_place() }, place));
        }
    }

    /// Makes the job do nothing in frames where `should_run` is false.
    pub fn guard(&mut self, job: usize, should_run: impl Fn() -> bool + Send + 'static) {
        let call = self.calls[job];
        let guarded = move |site: &mut CallSite<'_>| {
            if should_run() {
                // SAFETY: this closure takes the call's place, and so runs on its terms.
                unsafe { call.run(site) };
            }
        };
        // SAFETY: it borrows nothing.
        unsafe { self.push(guarded) };
        self.calls.swap_remove(job);
    }

    /// Has this copy of the standard library catch the newest job's panic. No other copy can.
    #[cold]
    pub fn catch_here(&mut self) {
        let job = self.calls.len() - 1;
        let call = self.calls[job];
        let catching = move |site: &mut CallSite<'_>| {
            // SAFETY: as in `guard`.
            let run = AssertUnwindSafe(|| unsafe { call.run(site) });
            if let Err(payload) = panic::catch_unwind(run) {
                site.exit = Some(Exit::Failed(Box::new(Error::from_panic(payload))));
            }
        };
        // SAFETY: it borrows nothing.
        unsafe { self.push(catching) };
        self.calls.swap_remove(job);
    }

    /// Gives the job the state that `find` gives for the frame's, and skips it if that is null.
    ///
    /// # Safety
    /// That is a state of the type that the job was declared for, and its uses have been moved there.
    pub unsafe fn redirect(
        &mut self,
        job: usize,
        find: impl Fn(*mut u8) -> *mut u8 + Send + 'static,
    ) {
        let call = self.calls[job];
        let redirected = move |site: &mut CallSite<'_>| {
            let outer = site.state;
            site.state = find(outer);
            if !site.state.is_null() {
                // SAFETY: as in `guard`, and the caller's promise.
                unsafe { call.run(site) };
            }
            site.state = outer;
        };
        // SAFETY: it borrows nothing.
        unsafe { self.push(redirected) };
        self.calls.swap_remove(job);
    }

    /// Takes over `other`'s closures, though not its calls.
    pub fn adopt(&mut self, other: &mut Self) {
        self.values.truncate(self.values_used);
        self.values.extend(other.values.drain(..).take(std::mem::take(&mut other.values_used)));
        self.values_used = self.values.len();
        self.destructors.append(&mut other.destructors);
        self.adopted.append(&mut other.adopted);
        self.adopted.push(std::mem::take(&mut other.arena));
        other.worn_addresses = 0..0;
    }

    /// # Safety
    /// The closure has been adopted, and the graph's edges keep its calls from overlapping.
    pub unsafe fn push_call(&mut self, call: Call) {
        self.calls.push(call);
    }

    /// It is valid as long as the closures.
    pub fn new_slot(&self) -> Slot {
        Slot(self.arena.alloc(AtomicPtr::default()).into())
    }

    /// Storage that is valid as long as the closures. A graph that is declared anew gets the same again.
    pub fn new_value<T: Default + 'static>(&mut self) -> *mut T {
        let index = self.values_used;
        let kept = self.values[index..].iter().position(|value| value.is::<UnsafeCell<T>>());
        let kept = kept.map(|after| index + after).unwrap_or_else(|| {
            self.values.push(Rc::new(UnsafeCell::<T>::default()));
            self.values.len() - 1
        });
        self.values.swap(index, kept);
        self.values_used += 1;
        self.values[index].downcast_ref::<UnsafeCell<T>>().expect("it was chosen by type").get()
    }

    pub fn shrink(&mut self) {
        self.values.truncate(self.values_used);
        self.calls.shrink_to_fit();
        self.worn_calls = 0;
    }

    fn drop_closures(&mut self) {
        /// Goes on with the rest if one of them panics.
        struct Rest<'a>(&'a mut Closures);
        impl Drop for Rest<'_> {
            fn drop(&mut self) {
                self.0.drop_closures();
            }
        }
        while let Some((destructor, closure)) = self.destructors.pop() {
            let rest = Rest(self);
            // SAFETY: the pair was made together, and has just left the list.
            unsafe { destructor(closure) };
            std::mem::forget(rest);
        }
    }

    /// Drops the closures and keeps the memory.
    pub fn recycle(&mut self) {
        self.worn_calls = self.calls.len();
        self.calls.clear();
        self.drop_closures();
        self.values.truncate(std::mem::take(&mut self.values_used));
        // SAFETY: nothing in the arena is alive. The first chunk is the one that a reset keeps.
        unsafe {
            let (start, len) = self.arena.iter_allocated_chunks_raw().next().unwrap_or_default();
            let (used, worn) = (start.addr()..start.addr() + len, &self.worn_addresses);
            if used.end != worn.end || used.start < worn.start {
                NonNull::new(start).inspect(|start| start.write_bytes(0, len));
                self.worn_addresses = used;
            }
        }
        self.arena.reset();
        self.adopted.clear();
    }
}

impl Drop for Closures {
    fn drop(&mut self) {
        self.drop_closures();
    }
}
