//! The simulation as a module: its state, and its graph over that.

use std::hash::{DefaultHasher, Hash, Hasher};

use engine_jobs::{FrameGraph, Value, access};
use engine_jobs_hecs::WorldInput;
use glam::Vec2;

use super::Solver;
use super::agents::{self, Animated, Charm, Position, Sharks, Stroke, Swimming, Velocity};
use super::clock::{Clock, MOST_STEPS};
use super::grid::{Grid, Gridded};
use super::particles::Particles;
use super::physics::{Helm, PEARLS, Physics};
use super::rules::{Rules, Scored};
use super::steering::{self, Hunting, Senses, Steered};

pub struct Sim {
    /// `None` until the player takes over from the autopilot.
    pub helm: Option<Helm>,
    pub clock: Clock,
    pub physics: Physics,
    pub agents: hecs::World,
    pub rules: Rules,
    pub particles: Particles,
}

impl Sim {
    pub fn new(workers: usize) -> Self {
        let (physics, agents) = (Physics::new(Solver::Jobs(workers), PEARLS), agents::spawn());
        let (clock, rules, particles) = (Clock::default(), Rules::new(), Particles::new());
        Self { helm: None, clock, physics, agents, rules, particles }
    }

    #[rustfmt::skip]
    pub fn graph(elapsed: Value<f32>) -> FrameGraph<'static, Self> {
        let (mut graph, mut fixed_step) = (FrameGraph::new(), FrameGraph::new());
        let steps_due = graph.job("clock")
            .access((elapsed, access!(Sim: &mut clock)))
            .decide(|_, (elapsed, clock)| clock.advance(*elapsed));
        fixed_step.job("pilot")
            .access(access!(Sim: &mut helm, &mut physics))
            .run(|_, (helm, physics)| physics.pilot(helm.as_mut()));
        fixed_step.job("box2d") // waits for its tasks from inside C
            .access(access!(Sim: &mut physics))
            .run(|cx, physics| physics.step(cx));
        graph.subgraph("physics", fixed_step).repeat(steps_due, MOST_STEPS).add();

        let (agents, clock) = (access!(Sim: &agents), access!(Sim: &clock));
        let grid = graph.job("grid")
            .access((agents.query::<Gridded>(), agents.query::<Sharks>()))
            .produce(|_, (fish, sharks), grid: &mut Grid| grid.rebuild(fish, sharks));
        graph.job("sharks")
            .access((agents.query::<Hunting>(), access!(Sim: &physics), clock))
            .run(|_, (sharks, physics, clock)| steering::steer_sharks(sharks, physics, clock.dt));
        graph.job("steer") // waits for rays
            .access((agents.query::<Steered>(), grid, access!(Sim: &physics), clock))
            .try_run(|cx, (fish, grid, physics, clock)| {
                steering::steer_fish(cx, fish, &Senses { grid, physics, clock })
            });
        graph.job("swim")
            .access((agents.query::<Swimming>(), clock))
            .run(|cx, (agents, clock)| agents::swim(cx, agents, clock.dt));
        graph.job("animate")
            .access((agents.query::<Animated>(), clock))
            .run(|cx, (agents, clock)| agents::animate(cx, agents, clock.dt));
        graph.job("rules")
            .access((agents.query::<Sharks>(), agents.query::<Scored>(), access!(Sim: &physics, &mut rules), clock))
            .run(|_, (sharks, fish, (physics, rules), clock)| rules.apply(sharks, fish, physics.submarine(), clock));
        graph.job("particles")
            .access(access!(Sim: &physics, &rules.events, &clock, &mut particles))
            .run(|cx, (physics, events, clock, particles)| {
                particles.emit(physics, events, clock.dt);
                particles.drift(cx, clock.dt);
            });
        graph
    }

    /// Covers the bodies, the agents, the particles, the score and the camera's `centre`, bit for bit.
    pub fn state_hash(&self, centre: Vec2) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.physics.state_hash(), &self.rules.score).hash(&mut hasher);
        let mut add = |vector: Vec2| vector.to_array().map(f32::to_bits).hash(&mut hasher);
        for (position, velocity, stroke, charm) in
            &mut self.agents.query::<(&Position, &Velocity, &Stroke, Option<&Charm>)>()
        {
            let timers = Vec2::new(stroke.phase, charm.map_or(0.0, |charm| charm.seconds_left));
            [position.0, velocity.0, stroke.heading, timers].into_iter().for_each(&mut add);
        }
        self.particles.pool.iter().map(|particle| particle.position).chain([centre]).for_each(add);
        hasher.finish()
    }
}
