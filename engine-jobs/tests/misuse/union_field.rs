use engine_jobs::access;

union Bits { flag: bool, byte: u8 }
struct World { bits: Bits }

fn main() {
    let _ = access!(World: &bits.flag);
    let _ = access!(Bits: &mut byte);
}
