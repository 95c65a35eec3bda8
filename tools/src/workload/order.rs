//! Sorts jobs by dependency, or names the cycle that prevents it.

use anyhow::{Result, bail};

use super::Job;

/// A longer cycle is cut short in the message.
const NAMES_SHOWN: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    OnPath,
    Placed,
}

/// Moves every job after its parents, renumbers `after` to match and drops repeated edges.
pub(super) fn parents_first(jobs: Vec<Job>) -> Result<Vec<Job>> {
    let places = places(&jobs)?;
    let mut placed: Vec<_> = places.iter().zip(jobs).collect();
    placed.sort_by_key(|(place, _)| **place);
    let renumber = |(_, mut job): (_, Job)| {
        job.after.iter_mut().for_each(|parent| *parent = places[*parent]);
        job.after.sort_unstable();
        job.after.dedup();
        job
    };
    Ok(placed.into_iter().map(renumber).collect())
}

/// Each job's position in a depth-first order. The path is explicit, as chains can be very deep.
fn places(jobs: &[Job]) -> Result<Vec<usize>> {
    let mut marks = vec![Mark::Unseen; jobs.len()];
    let mut places = vec![0; jobs.len()];
    let mut placed = 0;
    let mut path = Vec::new();
    for start in 0..jobs.len() {
        if marks[start] == Mark::Unseen {
            path.push((start, jobs[start].after.iter()));
        }
        while let Some((job, parents)) = path.last_mut() {
            marks[*job] = Mark::OnPath;
            match parents.find(|&&parent| marks[parent] != Mark::Placed) {
                Some(&parent) if marks[parent] == Mark::OnPath => {
                    let cycle = path.iter().map(|(job, _)| *job).skip_while(|&job| job != parent);
                    bail!("cycle: {}", describe(jobs, &cycle.collect::<Vec<_>>()));
                }
                Some(&parent) => path.push((parent, jobs[parent].after.iter())),
                None => {
                    marks[*job] = Mark::Placed;
                    places[*job] = placed;
                    placed += 1;
                    path.pop();
                }
            }
        }
    }
    Ok(places)
}

fn describe(jobs: &[Job], cycle: &[usize]) -> String {
    let name = |&job: &usize| format!("{:?}", jobs[job].name);
    let mut names: Vec<_> = cycle.iter().take(NAMES_SHOWN).map(name).collect();
    if cycle.len() > NAMES_SHOWN {
        names.push(format!("({} more)", cycle.len() - NAMES_SHOWN));
    }
    names.push(name(&cycle[0]));
    names.join(" after ")
}
