//! A doubly linked list whose links live in its members, so that it never allocates.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

type Link = Option<NonNull<Links>>;

/// Unset until the member joins a list.
pub(crate) struct Links {
    previous: Slot,
    next: Slot,
}

impl Default for Links {
    #[inline]
    fn default() -> Self {
        let unset = || Slot(Cell::new(MaybeUninit::uninit()));
        Self { previous: unset(), next: unset() }
    }
}

struct Slot(Cell<MaybeUninit<Link>>);

impl Slot {
    #[inline]
    fn set(&self, link: Link) {
        self.0.set(MaybeUninit::new(link));
    }

    /// # Safety
    /// The member is listed.
    #[inline]
    unsafe fn get(&self) -> Link {
        // SAFETY: `push_back` set it.
        unsafe { self.0.get().assume_init() }
    }
}

/// # Safety
/// The type is `repr(C)` and starts with [`Links`] that only its list touches.
pub(crate) unsafe trait Linked {}

pub(crate) struct List<T> {
    front: Link,
    back: Link,
    members: PhantomData<NonNull<T>>,
}

// SAFETY: the list touches only the links; whoever follows a member's pointer answers for that.
unsafe impl<T> Send for List<T> {}

/// A list that is not empty, in one word: its first member's `previous` is its last.
pub(crate) struct Chain<T>(NonNull<T>);

// SAFETY: as for `List`.
unsafe impl<T> Send for Chain<T> {}

impl<T: Linked> From<Chain<T>> for List<T> {
    fn from(Chain(first): Chain<T>) -> Self {
        let front = first.cast::<Links>();
        // SAFETY: a chain's members count as listed.
        let (previous, back) = unsafe { (&front.as_ref().previous, front.as_ref().previous.get()) };
        previous.set(None);
        Self { front: Some(front), back, members: PhantomData }
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> List<T> {
    pub const fn new() -> Self {
        Self { front: None, back: None, members: PhantomData }
    }
}

impl<T: Linked> List<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.back.is_none()
    }

    #[inline]
    pub fn back(&self) -> Option<NonNull<T>> {
        self.back.map(NonNull::cast)
    }

    /// # Safety
    /// `member` is in no list, and stays valid and in place until it leaves this one.
    #[inline]
    pub unsafe fn push_back(&mut self, member: NonNull<T>) {
        let new = member.cast::<Links>();
        // SAFETY: members are valid while listed.
        unsafe {
            new.as_ref().previous.set(self.back);
            new.as_ref().next.set(None);
            match self.back {
                Some(back) => back.as_ref().next.set(Some(new)),
                None => self.front = Some(new),
            }
        }
        self.back = Some(new);
    }

    /// # Safety
    /// As for [`Self::push_back`].
    pub unsafe fn push_front(&mut self, member: NonNull<T>) {
        let rest = std::mem::take(self);
        // SAFETY: the caller's promise.
        unsafe { self.push_back(member) };
        self.append(rest);
    }

    /// # Safety
    /// `member` is in this list.
    #[inline]
    pub unsafe fn remove(&mut self, member: NonNull<T>) {
        // SAFETY: the member and its neighbours are valid while listed.
        unsafe {
            let links = member.cast::<Links>().as_ref();
            self.join(links.previous.get(), links.next.get());
        }
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<NonNull<T>> {
        let front = self.front?;
        // SAFETY: the front and its neighbour are listed.
        unsafe { self.join(None, front.as_ref().next.get()) };
        Some(front.cast())
    }

    #[inline]
    pub fn pop_back(&mut self) -> Option<NonNull<T>> {
        let back = self.back?;
        // SAFETY: the back and its neighbour are listed.
        unsafe { self.join(back.as_ref().previous.get(), None) };
        Some(back.cast())
    }

    /// # Safety
    /// Both are in this list, or `None` for its ends.
    #[inline]
    unsafe fn join(&mut self, previous: Link, next: Link) {
        // SAFETY: members are valid while listed.
        unsafe {
            match previous {
                Some(previous) => previous.as_ref().next.set(next),
                None => self.front = next,
            }
            match next {
                Some(next) => next.as_ref().previous.set(previous),
                None => self.back = previous,
            }
        }
    }

    /// Takes out the first `count` members, which there must be, as one word.
    pub fn detach_front(&mut self, count: usize) -> Option<Chain<T>> {
        let (first, last) = (self.front?, self.iter().nth(count - 1)?.cast::<Links>());
        // SAFETY: both are listed.
        unsafe {
            self.join(None, last.as_ref().next.get());
            last.as_ref().next.set(None);
            first.as_ref().previous.set(Some(last));
        }
        Some(Chain(first.cast()))
    }

    pub fn extract(&mut self, wanted: impl Fn(NonNull<T>) -> bool) -> Self {
        let (mut all, mut taken) = (std::mem::take(self), Self::new());
        while let Some(member) = all.pop_front() {
            // SAFETY: it has just left its list.
            unsafe { if wanted(member) { &mut taken } else { &mut *self }.push_back(member) };
        }
        taken
    }

    pub fn append(&mut self, other: Self) {
        if other.is_empty() {
            return;
        }
        // SAFETY: each is listed in one of the two, which become one.
        unsafe { self.join(self.back, other.front) };
        self.back = other.back;
    }

    pub fn iter(&self) -> impl Iterator<Item = NonNull<T>> + Clone {
        // SAFETY: members are valid while listed, and the list is borrowed.
        std::iter::successors(self.front, |links| unsafe { links.as_ref().next.get() })
            .map(NonNull::cast)
    }

    pub fn iter_back(&self) -> impl Iterator<Item = NonNull<T>> + Clone {
        // SAFETY: as in `iter`.
        std::iter::successors(self.back, |links| unsafe { links.as_ref().previous.get() })
            .map(NonNull::cast)
    }
}
