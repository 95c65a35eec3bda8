use std::rc::Rc;

use engine_jobs::{FrameGraph, access};

struct World { score: u32 }

fn not_send(graph: &mut FrameGraph<World>) {
    graph.job("holds").access(access!(World: &mut score)).run_async(async |_| {
        let held = Rc::new(0);
        std::future::ready(()).await;
        drop(held);
        Ok(())
    });
}

fn keeps_a_field(graph: &mut FrameGraph<'static, World>) {
    static KEPT: std::sync::Mutex<Option<&'static mut u32>> = std::sync::Mutex::new(None);
    graph.job("keeps").access(access!(World: &mut score)).run_async(async |score| {
        *KEPT.lock().unwrap() = Some(score);
        Ok(())
    });
}

fn main() {}
