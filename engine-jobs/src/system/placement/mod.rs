//! Which CPU each worker is kept on.

#[cfg(all(test, not(engine_jobs_model)))]
mod tests;

pub(super) use crate::base::os::allowed_cpus;
use crate::base::os::{self, Cpu};
use crate::base::threading;

/// How many threads the process can run at once.
pub(super) fn cores() -> usize {
    // On Windows the standard library ignores the mask, and counts one processor group.
    let in_mask = cfg!(all(windows, not(engine_jobs_model))).then(|| allowed_cpus().len());
    in_mask.filter(|&count| count > 0).unwrap_or_else(threading::cores)
}

/// One of `allowed` for each worker, the caller's first, or none at all if there are too few.
pub(super) fn choose_cpus(allowed: &[usize], workers: usize) -> Vec<usize> {
    let ranked = rank(os::describe_cpus(allowed), os::current_cpu());
    ranked.get(..workers).unwrap_or_default().to_vec()
}

/// Distinct cores first, among those the faster tiers, and within a tier one die at a time.
fn rank(mut cpus: Vec<Cpu>, caller: Option<usize>) -> Vec<usize> {
    // Counting on from the caller's CPU leaves that one free, and keeps two games apart.
    let start = cpus.iter().position(|cpu| Some(cpu.id) == caller).unwrap_or(0);
    cpus.rotate_left(start);
    let floors = tier_floors(&cpus);
    let key = |(index, cpu): (usize, &Cpu)| {
        let earlier_siblings = cpus[..index].iter().filter(|other| other.core == cpu.core).count();
        let tier = floors.iter().position(|&floor| cpu.speed >= floor);
        let die = cpus.iter().position(|other| other.cache == cpu.cache);
        (earlier_siblings, tier, die, index, cpu.id)
    };
    let mut keys: Vec<_> = cpus.iter().enumerate().map(key).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(.., id)| id).collect()
}

/// The least speed that counts for each tier, the fastest first.
fn tier_floors(cpus: &[Cpu]) -> Vec<u64> {
    let speeds = || cpus.iter().map(|cpu| cpu.speed);
    // Cores of one kind differ by a few percent in their top frequency.
    let floor_under = |top: u64| top - top / 8;
    let next = |&floor: &u64| speeds().filter(|&speed| speed < floor).max().map(floor_under);
    std::iter::successors(speeds().max().map(floor_under), next).collect()
}
