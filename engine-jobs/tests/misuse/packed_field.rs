use engine_jobs::access;

#[repr(C, packed)]
struct World { tag: u8, score: u32 }

fn main() {
    let _ = access!(World: &score);
}
