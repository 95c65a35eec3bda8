//! Which CPU each worker is pinned to.

use std::cmp::Reverse;
use std::fs;

use crate::base::os;

#[derive(Clone, Copy)]
struct Cpu {
    id: usize,
    /// The same for the hardware threads of one core.
    core: usize,
    speed: u64,
}

impl Cpu {
    /// Where the system does not say, each CPU counts as a core of its own, and all as equal.
    fn describe(id: usize) -> Self {
        let first_number = |file: &str| {
            let text =
                fs::read_to_string(format!("/sys/devices/system/cpu/cpu{id}/{file}")).ok()?;
            text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        let core = first_number("topology/thread_siblings_list").map_or(id, |core| core as usize);
        let speed =
            first_number("cpu_capacity").or_else(|| first_number("cpufreq/cpuinfo_max_freq"));
        Self { id, core, speed: speed.unwrap_or(0) }
    }
}

/// The CPUs that this thread may run on.
pub(super) fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().iter().map(|cpu| cpu.id).collect()
}

/// One of `allowed` for each worker, the caller's first, or none at all if there are too few.
pub(super) fn choose_cpus(allowed: &[usize], workers: usize) -> Vec<usize> {
    let ranked = rank(allowed.iter().copied().map(Cpu::describe).collect(), os::current_cpu());
    ranked.get(..workers).unwrap_or_default().to_vec()
}

/// Distinct cores first, and among those the fast ones.
fn rank(mut cpus: Vec<Cpu>, caller: Option<usize>) -> Vec<usize> {
    // Counting on from the caller's CPU leaves that one free, and keeps two games apart.
    let start = cpus.iter().position(|cpu| Some(cpu.id) == caller).unwrap_or(0);
    cpus.rotate_left(start);
    // Cores of one kind differ by a few percent in their top frequency.
    let top = cpus.iter().map(|cpu| cpu.speed).max().unwrap_or(0);
    let key = |(index, cpu): (usize, &Cpu)| {
        let earlier_siblings = cpus[..index].iter().filter(|other| other.core == cpu.core).count();
        (earlier_siblings, Reverse(cpu.speed >= top - top / 8), index, cpu.id)
    };
    let mut keys: Vec<_> = cpus.iter().enumerate().map(key).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(.., id)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(cpus: &[(usize, usize, u64)], caller: usize) -> Vec<usize> {
        rank(cpus.iter().map(|&(id, core, speed)| Cpu { id, core, speed }).collect(), Some(caller))
    }

    #[test]
    fn distinct_cores_come_first_however_their_threads_are_numbered() {
        assert_eq!(ranked(&[(0, 0, 0), (1, 0, 0), (2, 2, 0), (3, 2, 0)], 0), [0, 2, 1, 3]);
        assert_eq!(ranked(&[(0, 0, 0), (1, 1, 0), (2, 0, 0), (3, 1, 0)], 0), [0, 1, 2, 3]);
        assert_eq!(ranked(&[(0, 0, 0), (1, 0, 0), (2, 2, 0), (3, 2, 0)], 3), [3, 0, 1, 2]);
    }

    #[test]
    fn performance_cores_come_before_efficiency_cores_and_those_before_siblings() {
        let hybrid = [(4, 4, 5000), (5, 4, 5000), (6, 6, 4900), (7, 6, 4900), (8, 8, 3600)];
        assert_eq!(ranked(&hybrid, 8), [4, 6, 8, 5, 7]);
    }
}
