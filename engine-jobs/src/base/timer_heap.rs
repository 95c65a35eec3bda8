//! Deadlines in order, any of which can be taken out early.

use std::time::Instant;

const FIRED: usize = usize::MAX;

/// Stands for one timer, from `insert` until `remove`.
pub(crate) struct TimerKey(usize);

/// A binary heap that knows where each of its entries is.
pub(crate) struct TimerHeap<T> {
    /// Each deadline, with its key and its value.
    heap: Vec<(Instant, usize, T)>,
    /// For each key, its place in `heap`.
    places: Vec<usize>,
    spare_keys: Vec<usize>,
}

impl<T: Copy> TimerHeap<T> {
    pub fn with_capacity(timers: usize) -> Self {
        let [places, spare_keys] = [(); 2].map(|()| Vec::with_capacity(timers));
        Self { heap: Vec::with_capacity(timers), places, spare_keys }
    }

    #[inline]
    pub fn first(&self) -> Option<Instant> {
        self.heap.first().map(|timer| timer.0)
    }

    pub fn insert(&mut self, deadline: Instant, value: T) -> TimerKey {
        let key = self.spare_keys.pop().unwrap_or_else(|| {
            self.places.push(FIRED);
            self.places.len() - 1
        });
        self.heap.push((deadline, key, value));
        self.settle(self.heap.len() - 1);
        TimerKey(key)
    }

    /// The value of a timer that is due. Its key must still be removed.
    pub fn fire(&mut self, now: Instant) -> Option<T> {
        self.first().filter(|&first| first <= now).map(|_| self.take_out(0))
    }

    pub fn remove(&mut self, TimerKey(key): TimerKey) {
        if self.places[key] != FIRED {
            self.take_out(self.places[key]);
        }
        self.spare_keys.push(key);
    }

    fn take_out(&mut self, place: usize) -> T {
        let (_, key, value) = self.heap.swap_remove(place);
        self.places[key] = FIRED;
        if place < self.heap.len() {
            self.settle(place);
        }
        value
    }

    /// Moves the entry at `place` up or down to where it belongs.
    fn settle(&mut self, mut place: usize) {
        let entry = self.heap[place];
        loop {
            let parent = place.checked_sub(1).map(|before| before / 2);
            let children = 2 * place + 1..self.heap.len().min(2 * place + 3);
            let child = || children.min_by_key(|&child| self.heap[child].0);
            let next = (parent.filter(|&parent| self.heap[parent].0 > entry.0))
                .or_else(|| child().filter(|&child| self.heap[child].0 < entry.0));
            self.heap[place] = next.map_or(entry, |next| self.heap[next]);
            self.places[self.heap[place].1] = place;
            let Some(next) = next else { return };
            place = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn timers_fire_in_order_unless_they_are_removed() {
        let (mut rng, start) = (fastrand::Rng::with_seed(1), Instant::now());
        let (mut heap, mut set) = (TimerHeap::with_capacity(0), Vec::new());
        for _ in 0..20_000 {
            let at = start + Duration::from_nanos(rng.u64(..1 << 40));
            match rng.u8(..5) {
                0 if !set.is_empty() => {
                    let (_, key) = set.swap_remove(rng.usize(..set.len()));
                    heap.remove(key);
                }
                1 => {
                    let first = (0..set.len()).min_by_key(|&i| set[i].0);
                    let due = first.filter(|&i| set[i].0 <= at).map(|i| set.swap_remove(i));
                    assert_eq!(heap.fire(at), due.as_ref().map(|due| due.0));
                    due.into_iter().for_each(|(_, key)| heap.remove(key));
                }
                _ => set.push((at, heap.insert(at, at))),
            }
        }
    }
}
