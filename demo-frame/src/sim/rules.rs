//! The game: the lamp charms fish, the gate scores them, and sharks eat them.

use engine_jobs_hecs::Matches;
use glam::{Vec2, vec2};

use super::agents::{Charm, Fish, Position, Sharks};
use super::clock::Clock;
use super::level::{self, GATE_RADIUS, SIZE};
use super::{between, in_disc};

pub const ROUND_SECONDS: f64 = 6.0 * level::GATE_SECONDS;
const LAMP_RADIUS: f32 = 3.0;
const CHARM_SECONDS: f32 = 12.0;
const BITE_RADIUS: f32 = 1.1;

pub enum Event {
    Saved(Vec2),
    Eaten(Vec2),
}

#[derive(Default, Hash)]
pub struct Score {
    pub saved: u32,
    pub eaten: u32,
    pub following: u32,
    pub best: u32,
    round: u64,
}

pub struct Rules {
    pub score: Score,
    /// What happened in this frame.
    pub events: Vec<Event>,
    jaws: Vec<Vec2>,
    rng: fastrand::Rng,
}

pub type Scored = (&'static mut Position, &'static mut Charm, &'static Fish);

impl Rules {
    pub fn new() -> Self {
        let rng = fastrand::Rng::with_seed(8);
        Self { score: Score::default(), events: Vec::new(), jaws: Vec::new(), rng }
    }

    pub fn apply(
        &mut self,
        sharks: Matches<'_, Sharks>,
        fish: Matches<'_, Scored>,
        lamp: Vec2,
        clock: &Clock,
    ) {
        let Self { score, events, jaws, rng } = self;
        let round = (clock.now / ROUND_SECONDS) as u64;
        if round != score.round {
            *score = Score { best: score.best.max(score.saved), round, ..Score::default() };
        }
        jaws.clear();
        jaws.extend(
            sharks.borrow().iter().filter(|(_, shark)| shark.scared == 0.0).map(|(at, _)| at.0),
        );

        events.clear();
        score.following = 0;
        let (gate, _) = level::gate(clock.now);
        for (Position(at), charm, fish) in &mut fish.borrow() {
            let is_within = |radius: f32, of: Vec2| at.distance_squared(of) < radius * radius;
            charm.age += clock.dt;
            charm.seconds_left = match is_within(LAMP_RADIUS, lamp) {
                true => CHARM_SECONDS,
                false => (charm.seconds_left - clock.dt).max(0.0),
            };
            if charm.seconds_left == 0.0 {
                continue;
            } else if is_within(GATE_RADIUS * 0.45, gate) {
                score.saved += 1;
                events.push(Event::Saved(*at));
            } else if jaws.iter().any(|&jaw| is_within(BITE_RADIUS, jaw)) {
                score.eaten += 1;
                events.push(Event::Eaten(*at));
            } else {
                score.following += 1;
                continue;
            }
            // Another hatches half the sea away, so that the load stays the same.
            let x = (lamp.x + SIZE.x * between(rng, 0.4, 0.6)) % SIZE.x;
            *at = vec2(x, 8.0 + 6.0 * fish.species as f32) + in_disc(rng) * Vec2::Y * 2.0;
            *charm = Charm::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::agents::Shark;

    /// The score after a lone fish at `at` has met the lamp and perhaps a shark.
    fn outcome(at: Vec2, lamp: Vec2, shark: Option<Shark>) -> [u32; 3] {
        let (mut agents, mut rules) = (hecs::World::new(), Rules::new());
        agents.spawn((Position(at), Charm::default(), Fish { species: 0, length: 0.5 }));
        shark.map(|shark| agents.spawn((Position(at), shark)));
        rules.apply(Matches::new(&agents), Matches::new(&agents), lamp, &Clock::default());
        [rules.score.following, rules.score.saved, rules.score.eaten]
    }

    #[test]
    fn only_charmed_fish_count() {
        let (gate, open_sea) = (level::gate(0.0).0, level::START);
        assert_eq!(outcome(gate, open_sea, None), [0, 0, 0]);
        assert_eq!(outcome(open_sea, open_sea, None), [1, 0, 0]);
        assert_eq!(outcome(gate, gate, None), [0, 1, 0]);
    }

    #[test]
    fn a_scared_shark_does_not_bite() {
        let at = level::START;
        assert_eq!(outcome(at, at, Some(Shark { scared: 0.0 })), [0, 0, 1]);
        assert_eq!(outcome(at, at, Some(Shark { scared: 1.0 })), [1, 0, 0]);
    }
}
