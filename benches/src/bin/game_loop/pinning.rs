//! Pinning on a machine that the game has to share. The games are child processes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use engine_jobs_benches::systems::ours;
use engine_jobs_tools::generate::Shape;
use engine_jobs_tools::spin::Calibration;

use crate::bench::{Bench, Cost, system};
use crate::frames::{self, Pace, WARM_UP};

/// A 99th percentile needs some hundreds of frames from each game.
const FRAMES: usize = 200;
const FRAME_WORK_US: f64 = 4000.0;

#[derive(Clone, Copy)]
pub enum Neighbour {
    Game,
    Busy,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    DefaultGame,
    UnpinnedGame,
    Busy,
}

pub fn beside(bench: &mut Bench, neighbour: Neighbour) -> Result<()> {
    let [default, unpinned] = bench.alternate([Role::DefaultGame, Role::UnpinnedGame], |role| {
        let other = match neighbour {
            Neighbour::Game => role,
            Neighbour::Busy => Role::Busy,
        };
        let mut actors = [Actor::start(role)?, Actor::start(other)?];
        actors.iter_mut().try_for_each(Actor::go)?;
        let mut times = Vec::new();
        for game in actors.iter_mut().filter(|actor| actor.role != Role::Busy) {
            times.extend(game.times()?);
        }
        Ok(times)
    })?;
    bench.note("default", default)?;
    bench.note("unpinned", unpinned)?;
    bench.judge("median within 10% of unpinned", default.p50, 1.1, unpinned.p50)?;
    bench.judge("p99 within 10% of unpinned", default.p99, 1.1, unpinned.p99)
}

/// A child process. It writes a line when it is ready and starts when it reads one, so that two
/// games' frames coincide. A game then writes its times.
struct Actor {
    role: Role,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Actor {
    fn start(role: Role) -> Result<Self> {
        let value = role.to_possible_value().context("every role has a name")?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["--child", value.get_name()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().context("the child has no output")?);
        let mut actor = Self { role, child, output };
        ensure!(actor.output.read_line(&mut String::new())? > 0, "a child process did not start");
        Ok(actor)
    }

    fn go(&mut self) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("the child has no input")?)?)
    }

    fn times(&mut self) -> Result<Vec<Duration>> {
        serde_json::from_reader(&mut self.output).context("a child process gave no frame times")
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        // `wait` closes the child's input, which ends a busy one.
        let _ = self.child.wait();
    }
}

/// The whole life of a child process.
pub fn act(role: Role) -> Result<()> {
    let (nodes, work) = frames::generated(Shape::Game, FRAME_WORK_US, Calibration::measure())?;
    writeln!(io::stdout(), "ready")?;
    io::stdin().read_exact(&mut [0])?;
    let settings = match role {
        Role::DefaultGame => system(),
        Role::UnpinnedGame => system().pin(false),
        Role::Busy => stay_busy(),
    };
    let (mut jobs, mut frame) = (settings.build()?, ours::compile(&nodes, &work)?);
    let times = frames::time(Pace::Hz60, FRAMES, |_| Ok(jobs.run(&mut frame, &mut ())?))?;
    work.settle((WARM_UP + FRAMES) as u64)?;
    Ok(serde_json::to_writer(io::stdout(), &times)?)
}

/// Uses a core until the input closes, as it does however the parent ends.
fn stay_busy() -> ! {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0)
    });
    loop {
        Cost(1_000_000).pay();
    }
}
