//! How other threads reach one worker: they send it fibers, interrupt it, and end its sleep.
//!
//! All three are one word. A sender therefore learns from its own write whether the worker must be
//! unparked, and a worker cannot fall asleep with mail unread.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use crate::base::atomic::{Acquire, AtomicPtr, Relaxed, Release, SeqCst};
use crate::base::threading::{Parker, Tracked, now, thread};

/// The word is a stack of mail, with this bit set if the worker has been interrupted.
const INTERRUPTED: usize = 1;
/// Or else it is one of these.
const EMPTY: *mut Mail = ptr::null_mut();
const ASLEEP: *mut Mail = ptr::without_provenance_mut(2);

/// The link by which something is sent. It belongs to the sender, and then to the worker (W2).
pub(crate) struct Mail(pub Tracked<*mut Mail>);

#[derive(Clone, Copy)]
pub(crate) struct Rest {
    pub until: Option<Instant>,
    /// Whether it stays on its core, because a timer would wake it too late.
    pub spins: bool,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Mailbox {
    word: AtomicPtr<Mail>,
    parker: Parker,
}

impl Mailbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.word.load(Relaxed).addr() & !ASLEEP.addr() == 0
    }

    pub fn is_asleep(&self) -> bool {
        self.word.load(SeqCst) == ASLEEP
    }

    /// # Safety
    /// `this` is in an `Arc`. Both it and `mail` are valid until the worker has taken the mail.
    pub unsafe fn send(this: *const Self, mail: NonNull<Mail>) {
        // Guessing that it is empty saves fetching its cache line twice.
        let mut seen = EMPTY;
        // SAFETY: the caller's promise. Once the mail is sent, only `sleeper` keeps `this` alive.
        unsafe {
            let sleeper = loop {
                let sleeper = (seen == ASLEEP).then(|| {
                    Arc::increment_strong_count(this);
                    Arc::from_raw(this)
                });
                mail.as_ref().0.set(seen.map_addr(|address| address & !3));
                let new = mail.as_ptr().map_addr(|address| address | seen.addr() & INTERRUPTED);
                match (*this).word.compare_exchange_weak(seen, new, Release, Relaxed) {
                    Ok(_) => break sleeper,
                    Err(newer) => seen = newer,
                }
            };
            sleeper.inspect(|mailbox| mailbox.parker.unpark());
        }
    }

    /// Has the worker look at what was written before. Returns whether it was asleep.
    pub fn interrupt(&self) -> bool {
        let mark = |word: *mut Mail| Some(word.map_addr(|address| address & !3 | INTERRUPTED));
        self.unpark_if(self.word.try_update(Release, Relaxed, mark) == Ok(ASLEEP))
    }

    /// Call after a `SeqCst` write or fence that gave the worker work. Returns whether it was asleep.
    #[inline]
    pub fn wake(&self) -> bool {
        self.is_asleep()
            && self.unpark_if(self.word.compare_exchange(ASLEEP, EMPTY, Release, Relaxed).is_ok())
    }

    fn unpark_if(&self, was_asleep: bool) -> bool {
        if was_asleep {
            self.parker.unpark();
        }
        was_asleep
    }

    /// Gives `read` the mail, oldest first, and returns whether the worker had been interrupted.
    #[inline]
    pub fn take(&self, mut read: impl FnMut(NonNull<Mail>)) -> bool {
        let word = self.word.swap(EMPTY, Acquire);
        let (mut newest, mut oldest) = (word.map_addr(|address| address & !3), EMPTY);
        // SAFETY: mail is valid until it has been read, and its link is ours now (W2).
        unsafe {
            while let Some(mail) = NonNull::new(newest) {
                newest = mail.as_ref().0.replace(oldest);
                oldest = mail.as_ptr();
            }
            while let Some(mail) = NonNull::new(oldest) {
                oldest = mail.as_ref().0.get();
                read(mail);
            }
        }
        word.addr() & INTERRUPTED != 0
    }

    /// Marks the worker asleep, and lets it rest if `last_look` then says how. Returns false if the
    /// deadline passed with no wake and no mail.
    pub fn sleep(&self, last_look: impl FnOnce() -> Option<Rest>) -> bool {
        if self.word.compare_exchange(EMPTY, ASLEEP, Release, Relaxed).is_err() {
            return true;
        }
        let rest = last_look();
        while let Some(Rest { until, spins }) = rest
            && self.word.load(Relaxed) == ASLEEP
            && until.is_none_or(|deadline| now() < deadline)
        {
            if spins { thread::yield_now() } else { self.parker.park(until) }
        }
        self.word.compare_exchange(ASLEEP, EMPTY, Acquire, Acquire).is_err() || rest.is_none()
    }
}
