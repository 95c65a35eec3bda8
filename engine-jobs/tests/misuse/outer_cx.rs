use engine_jobs::Cx;

fn nested(cx: &Cx) {
    cx.for_each(0..4, |_, _| cx.for_each(0..4, |_, _| {}));
}

fn main() {}
