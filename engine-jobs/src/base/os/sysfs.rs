//! The topology as Linux and Android publish it.

use std::fs;
use std::path::Path;

use super::Cpu;

/// Describes each of `ids` from the folders `cpu0`, `cpu1` and so on under `root`.
pub fn describe(root: &Path, ids: &[usize]) -> Vec<Cpu> {
    // A list of CPUs is sorted, so its first number is the same for all that are in it.
    let first_number = |id: usize, file: &str| {
        let text = fs::read_to_string(root.join(format!("cpu{id}/{file}"))).ok()?;
        text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    // Capacity allows for the work done in a cycle, but x86 hybrids with SMT give one value for all.
    let speeds = ["cpu_capacity", "cpufreq/cpuinfo_max_freq"].into_iter().find_map(|file| {
        let speeds: Vec<_> = ids.iter().map(|&id| first_number(id, file)).collect::<Option<_>>()?;
        speeds.array_windows().any(|[a, b]| a != b).then_some(speeds)
    });
    let describe = |(index, &id): (usize, &usize)| Cpu {
        core: first_number(id, "topology/thread_siblings_list").unwrap_or(id),
        cache: first_number(id, "cache/index3/shared_cpu_list"),
        speed: speeds.as_ref().map_or(0, |speeds| speeds[index] as u64),
        ..Cpu::unknown(id)
    };
    ids.iter().enumerate().map(describe).collect()
}
