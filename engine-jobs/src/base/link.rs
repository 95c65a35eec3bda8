//! What the copies of this crate in one process must agree on. Game code in a dynamic library has a copy,
//! with statics and thread-locals of its own. It uses those of the copy that runs the workers instead.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, LazyLock};

use super::error::{Error, ErrorKind, Result};
use super::threading::{Parker, scaled, thread_local};

/// Joins game code in a dynamic library to the program that has loaded it. It is the one type that may be
/// passed between different builds, as an argument of an `extern "C"` function.
///
/// Have the library call [`attach`](Self::attach) before it is given anything else. The manual's page on
/// platforms has the rules for unloading it.
#[repr(C)]
#[derive(Debug)]
pub struct Link {
    /// No release may move or change this field.
    build: extern "C" fn() -> u64,
    current: fn() -> *const Cell<*const ()>,
    parker: fn() -> Arc<Parker>,
}

/// A type's id covers the compiler, the crate's version and features, and the profile.
extern "C" fn build() -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(TypeId::of::<Link>())
}

static OWN: Link = Link {
    build,
    current: || CURRENT.with(ptr::from_ref),
    parker: || {
        std::thread_local!(static PARKER: Arc<Parker> = Arc::default());
        // The threads of a model are all on one real thread.
        scaled(true, false).then(|| PARKER.try_with(Arc::clone).ok()).flatten().unwrap_or_default()
    },
};

static HOST: AtomicPtr<Link> = AtomicPtr::new(ptr::from_ref(&OWN).cast_mut());

thread_local! {
    static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

impl Link {
    /// The link that the program passes to a library.
    #[inline]
    pub fn host() -> &'static Self {
        // SAFETY: it only ever holds a `&'static Link`.
        unsafe { &*HOST.load(Relaxed) }
    }

    /// Call in the library, on the link that it was passed. Fails if the two were built with different
    /// compilers, profiles, versions or features of this crate. They must then exchange nothing else.
    #[inline]
    pub fn attach(&'static self) -> Result<()> {
        if ptr::eq(self, Self::host()) || self.is_own() { Ok(()) } else { self.attach_anew() }
    }

    #[inline]
    pub(crate) fn is_own(&self) -> bool {
        ptr::eq(self, &OWN)
    }

    #[cold]
    fn attach_anew(&'static self) -> Result<()> {
        if (self.build)() != build() {
            let text = "this library and the program that loaded it have different builds of engine-jobs; \
                        build both with one compiler, profile, version and set of features";
            return Err(Error::new(ErrorKind::InvalidCall, text));
        }
        HOST.store(ptr::from_ref(self).cast_mut(), Relaxed);
        Ok(())
    }
}

/// The cell that holds the worker which this thread is driving, or null.
#[inline]
pub(crate) fn with_current<R>(f: impl FnOnce(&Cell<*const ()>) -> R) -> R {
    let own = CURRENT.with(ptr::from_ref);
    // SAFETY: each is a thread-local of this thread that has no destructor.
    unsafe {
        let is_hosts = (*own).get().is_null() && !Link::host().is_own();
        f(&*if is_hosts { (Link::host().current)() } else { own })
    }
}

/// This thread's parker. A thread-local with a destructor would keep a library from being unloaded.
pub(crate) fn parker() -> Arc<Parker> {
    (Link::host().parker)()
}

/// A number above zero that no other call gives, in this copy or, in all likelihood, in any other.
#[inline]
pub(crate) fn unique_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| (RandomState::new().hash_one(()) >> 1 | 1).into());
    NEXT.fetch_add(1, Relaxed)
}
