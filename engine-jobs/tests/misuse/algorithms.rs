use std::cell::Cell;
use std::rc::Rc;

use engine_jobs::{Cx, PerWorker};

fn value_of_one_thread(cx: &Cx, counts: &PerWorker<Rc<u32>>) {
    cx.for_each(0..4, |cx, _| counts.with(cx, |_| {}));
}

fn value_escapes<'a>(cx: &Cx, counts: &'a PerWorker<u32>) -> &'a mut u32 {
    counts.with(cx, |count| count)
}

fn items_of_one_thread(cx: &Cx, items: Vec<Rc<u32>>) {
    cx.for_each_in(items, |_, _| {});
}

fn shared_cell(cx: &Cx, count: &Cell<u32>, kept: &mut Vec<u32>) {
    cx.filter_map_into(0..4, kept, |_, _| Some(count.replace(1)));
}

fn main() {}
