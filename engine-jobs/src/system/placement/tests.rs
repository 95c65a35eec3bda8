//! The layouts of real chips, read from a mock of what their systems publish.

use std::fs;

use super::*;
use crate::base::os::{perf_levels, sysfs};

/// What sysfs has for one CPU. An empty text is a missing file.
struct Entry {
    siblings: String,
    third_cache: String,
    capacity: &'static str,
    kilohertz: &'static str,
}

fn read(count: usize, mask: impl Fn(&usize) -> bool, entry: impl Fn(usize) -> Entry) -> Vec<Cpu> {
    let root = tempfile::tempdir().unwrap();
    for id in 0..count {
        let entry = entry(id);
        let files = [
            ("topology/thread_siblings_list", &*entry.siblings),
            ("cache/index3/shared_cpu_list", &entry.third_cache),
            ("cpu_capacity", entry.capacity),
            ("cpufreq/cpuinfo_max_freq", entry.kilohertz),
        ];
        for (file, text) in files.into_iter().filter(|(_, text)| !text.is_empty()) {
            let path = root.path().join(format!("cpu{id}/{file}"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
    }
    sysfs::describe(root.path(), &(0..count).filter(mask).collect::<Vec<_>>())
}

fn all(_: &usize) -> bool {
    true
}

fn pair(id: usize) -> String {
    format!("{}-{}", id & !1, id | 1)
}

/// Eight performance cores with SMT, two of them favoured, and eight efficiency cores.
fn core_i9_12900k(id: usize) -> Entry {
    Entry {
        siblings: if id < 16 { pair(id) } else { id.to_string() },
        third_cache: "0-23".into(),
        capacity: "1024",
        kilohertz: match id {
            8..12 => "5200000",
            16.. => "3900000",
            _ => "5100000",
        },
    }
}

#[test]
fn a_hybrid_desktop_fills_performance_cores_then_efficiency_cores_then_siblings() {
    let cpus = read(24, all, core_i9_12900k);
    let expected = (0..16).step_by(2).chain(16..24).chain((1..16).step_by(2));
    for caller in [0, 16] {
        assert_eq!(rank(cpus.clone(), Some(caller)), expected.clone().collect::<Vec<_>>());
    }
    assert_eq!(rank(cpus, Some(13))[..8], [13, 14, 0, 2, 4, 6, 8, 10]);
}

#[test]
fn only_cpus_in_the_mask_are_ranked() {
    let cpus = read(24, |id| [1, 2, 3, 20].contains(id), core_i9_12900k);
    assert_eq!(rank(cpus, Some(20)), [1, 2, 20, 3]);
}

#[test]
fn a_two_die_desktop_fills_the_callers_die_first() {
    let ryzen_9_7950x3d = |id| Entry {
        siblings: format!("{},{}", id % 16, id % 16 + 16),
        third_cache: if id % 16 < 8 { "0-7,16-23" } else { "8-15,24-31" }.into(),
        capacity: "1024",
        kilohertz: if id % 16 < 8 { "5250000" } else { "5750000" },
    };
    let cpus = read(32, all, ryzen_9_7950x3d);
    let ranked = rank(cpus.clone(), Some(5));
    assert_eq!(ranked[..16], [5, 6, 7, 16, 17, 18, 19, 20, 8, 9, 10, 11, 12, 13, 14, 15]);
    assert_eq!(rank(cpus, Some(30))[..8], [30, 31, 8, 9, 10, 11, 12, 13]);
}

#[test]
fn a_three_tier_phone_leaves_its_little_cores_for_last() {
    let tier = |id| usize::from(id >= 3) + usize::from(id == 7);
    let snapdragon_8_gen_2 = |id: usize| Entry {
        siblings: id.to_string(),
        third_cache: String::new(),
        capacity: ["280", "855", "1024"][tier(id)],
        kilohertz: ["2016000", "2803200", "3187200"][tier(id)],
    };
    for caller in [0, 7] {
        assert_eq!(rank(read(8, all, snapdragon_8_gen_2), Some(caller)), [7, 3, 4, 5, 6, 0, 1, 2]);
    }
    // An app may be barred from some of the files.
    let cpus = read(8, all, |id| Entry { capacity: "", ..snapdragon_8_gen_2(id) });
    assert_eq!(rank(cpus, Some(7)), [7, 3, 4, 5, 6, 0, 1, 2]);
}

#[test]
fn a_handheld_takes_each_core_before_any_sibling() {
    let steam_deck = |id| Entry {
        siblings: pair(id),
        third_cache: "0-7".into(),
        capacity: "",
        kilohertz: "3500000",
    };
    assert_eq!(rank(read(8, all, steam_deck), Some(3)), [3, 4, 6, 0, 5, 7, 1, 2]);
}

#[test]
fn a_workstation_is_ranked_past_its_sixty_fourth_cpu() {
    let threadripper_3990x = |id| Entry {
        siblings: format!("{},{}", id % 64, id % 64 + 64),
        third_cache: format!("{0}-{1},{2}-{3}", id & 60, id & 60 | 3, id & 60 | 64, id & 60 | 67),
        capacity: "",
        kilohertz: "",
    };
    let ranked = rank(read(128, all, threadripper_3990x), Some(64));
    assert_eq!(ranked, (64..128).chain(0..64).collect::<Vec<_>>());
}

#[test]
fn cpus_that_are_not_described_are_distinct_and_equal() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(rank(sysfs::describe(root.path(), &[0, 1, 5]), Some(1)), [1, 5, 0]);
    assert_eq!(rank(Vec::new(), None), [0; 0]);
}

fn apple(values: &[(&str, usize)]) -> Option<Vec<Cpu>> {
    perf_levels::describe(|name| values.iter().find(|it| it.0 == name).map(|it| it.1))
}

#[test]
fn an_apple_laptop_puts_its_performance_cores_first() {
    let m1_pro = apple(&[
        ("hw.nperflevels", 2),
        ("hw.perflevel0.logicalcpu", 8),
        ("hw.perflevel0.physicalcpu", 8),
        ("hw.perflevel1.logicalcpu", 2),
        ("hw.perflevel1.physicalcpu", 2),
    ]);
    assert_eq!(rank(m1_pro.unwrap(), Some(9)), [0, 1, 2, 3, 4, 5, 6, 7, 9, 8]);
    let intel = apple(&[("hw.logicalcpu", 8), ("hw.physicalcpu", 4)]);
    assert_eq!(rank(intel.unwrap(), None), [0, 2, 4, 6, 1, 3, 5, 7]);
    assert_eq!(apple(&[]), None);
}

#[test]
fn this_machine_describes_every_cpu_that_it_allows() {
    let allowed = allowed_cpus();
    let mut chosen = choose_cpus(&allowed, allowed.len());
    chosen.sort_unstable();
    assert_eq!(chosen, allowed);
    assert!((1..=allowed.len()).contains(&cores()));
    assert_eq!(choose_cpus(&allowed, allowed.len() + 1), [0; 0]);
}
