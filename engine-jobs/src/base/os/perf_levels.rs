//! The topology as Apple's systems publish it: counts for each kind of core, the fastest first.

use super::Cpu;

/// `sysctl` looks a number up by name. Nothing there takes a CPU's number, so these are our own.
pub fn describe(sysctl: impl Fn(&str) -> Option<usize>) -> Option<Vec<Cpu>> {
    // Levels came with macOS 12 and iOS 15.
    let levels: Vec<_> = match sysctl("hw.nperflevels") {
        Some(count) => (0..count).map(|level| format!("hw.perflevel{level}")).collect(),
        None => vec!["hw".into()],
    };
    let mut cpus = Vec::new();
    for (level, name) in levels.iter().enumerate() {
        let threads = sysctl(&format!("{name}.logicalcpu"))?;
        let cores = sysctl(&format!("{name}.physicalcpu")).filter(|&cores| cores > 0)?;
        let (first, speed) = (cpus.len(), u64::MAX.unbounded_shr(level as u32));
        cpus.extend((0..threads).map(|thread| Cpu {
            core: first + thread * cores / threads,
            speed,
            ..Cpu::unknown(first + thread)
        }));
    }
    Some(cpus)
}
