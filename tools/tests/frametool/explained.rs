//! What `explain` says about a recording, as JSON and as text.

use engine_jobs::recording::Recording;
use engine_jobs::{Builder, FrameGraph};
use serde_json::Value;

use crate::support::{Scratch, record, run_frames};

pub struct Explained {
    pub json: Value,
    pub text: String,
}

impl Explained {
    pub fn of(recording: &Recording) -> Self {
        let scratch = Scratch::with_recording(recording);
        let json = scratch.json("explain run.recording --json");
        let this = Self { json, text: scratch.stdout("explain run.recording") };
        let sum: f64 = ["running_us", "queued_us", "waiting_us"].map(|s| this.sum(s)).iter().sum();
        let sum = sum + this.json["return_us"].as_f64().unwrap();
        assert!((sum - this.json["frame_us"].as_f64().unwrap()).abs() < 0.01, "{}", this.text);
        this
    }

    pub fn frames(builder: Builder, graph: FrameGraph<'_, ()>, frames: usize) -> Self {
        Self::of(&record(builder, |jobs| run_frames(jobs, graph, frames)))
    }

    pub fn links(&self) -> impl Iterator<Item = &Value> {
        self.json["critical_path"].as_array().unwrap().iter()
    }

    pub fn sum(&self, state: &str) -> f64 {
        self.links().map(|link| link[state].as_f64().unwrap()).sum()
    }

    pub fn path(&self) -> Vec<&str> {
        self.links().map(|link| link["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_blames(&self, verdict: &str, job: &str) {
        let Self { json, text } = self;
        assert!(json["verdict"] == verdict && json["job"] == job, "{text}");
        let line = text.lines().next().unwrap();
        assert!(line.starts_with(verdict) && line.contains(job), "{text}");
    }

    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        assert!(self.text.contains(words), "{words:?} is not in\n{}", self.text);
    }

    /// The predicted gain in milliseconds.
    #[track_caller]
    pub fn gain(&self, action: &str) -> f64 {
        let mut advice = self.json["advice"].as_array().unwrap().iter();
        let found = advice.find(|advice| advice["action"].as_str().unwrap().contains(action));
        found.unwrap_or_else(|| panic!("{}", self.text))["gain_us"].as_f64().unwrap() / 1e3
    }
}
