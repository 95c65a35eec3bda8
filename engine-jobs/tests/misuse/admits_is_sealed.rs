use engine_jobs::{Admits, AnyWorker};

trait NotSend {}

impl Admits<&dyn NotSend> for AnyWorker {}

fn main() {}
