//! All that the commands do with a file once it has been accepted, and what must hold of the results.

use engine_jobs::recording::Recording;
use engine_jobs_tools::analysis::Analysis;
use engine_jobs_tools::explain::Explanation;
use engine_jobs_tools::export::{to_dot, write_chrome_trace};
use engine_jobs_tools::floor::floor_us;
use engine_jobs_tools::game_frames;
use engine_jobs_tools::report::write_report;
use engine_jobs_tools::simulate::{Model, Overheads, Simulator};
use engine_jobs_tools::workload::{Job, Workload};
use serde::de::IgnoredAny;

pub fn recording(recording: &Recording) {
    let (recording, mut bytes) = (&game_frames::of(recording.clone()), Vec::new());
    recording.write(&mut bytes).unwrap();
    Recording::read(&bytes[..]).expect("game frames keep every promise of a recording");
    let analysis = Analysis::new(recording);
    for frame in [analysis.slowest(), analysis.typical()] {
        let explanation = Explanation::of(&analysis, frame);
        let (text, path) = (explanation.to_string(), &explanation.critical_path);
        let sum: f64 =
            path.iter().map(|link| link.running_us + link.queued_us + link.waiting_us).sum::<f64>()
                + explanation.return_us;
        assert!(
            explanation.jobs == 0 || (sum - explanation.frame_us).abs() <= sum * 1e-9,
            "{text}"
        );
        match analysis.model(frame) {
            Ok(found) => model(&found, 2),
            Err(error) => assert_eq!(explanation.jobs, 0, "{error:#}"),
        }
    }
    let mut trace = Vec::new();
    write_chrome_trace(&analysis, None, &mut trace).unwrap();
    serde_json::from_slice::<IgnoredAny>(&trace).unwrap();
    write_report(&analysis, "title", std::io::sink()).unwrap();
}

pub fn model(model: &Model, workers: usize) {
    let (workload, mut bytes) = (&model.workload, Vec::new());
    workload.write(&mut bytes).unwrap();
    assert_eq!(&Workload::read(&bytes[..], "").unwrap(), workload);
    assert!(to_dot(workload).lines().count() > workload.jobs().len() + workload.edges());

    // No schedule beats the longest path or an even share, and none is worse than no overlap at all.
    let mut ends: Vec<f64> = Vec::new();
    for job @ Job { after, main_thread, cost_us, .. } in workload.jobs() {
        let start = after.iter().map(|&parent| ends[parent]).fold(0.0, f64::max);
        ends.push(start + if *main_thread { job.work_us() } else { *cost_us });
    }
    let least = ends.into_iter().fold(workload.work_us() / workers as f64, f64::max);
    let most = workload.work_us() + model.waits_us.iter().sum::<f64>();
    let predict = |overheads| Simulator::new(model, overheads).unwrap().frame_us(workers);
    for time in [predict(Overheads::default()), floor_us(workload, workers)] {
        assert!((least * 0.999..=most * 1.001 + 1e-9).contains(&time), "{time}: {workload:?}");
    }
    assert!(predict(Overheads::USUAL) >= least * 0.999);
}
