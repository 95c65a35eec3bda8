//! Finding two copies of Tracy in a lock file. This is part of the build script.
//!
//! Cargo merges features only within one version of `tracy-client-sys`, and every version has the
//! same C symbols, so the linker takes one copy for all callers. With our `ondemand`, a zone's handle
//! is 16 bytes. A caller built without it keeps 8, and Tracy then ignores the ends of its zones.
//! Neither the linker nor the running program can see that, and no version range prevents it: Cargo
//! gives each dependent the newest version that it allows.

pub const ALLOW: &str = "ENGINE_JOBS_ALLOW_TWO_TRACYS";
const SYS: &str = "tracy-client-sys";
/// The first that our `tracy-client` compiles against.
const OLDEST: [u32; 3] = [0, 29, 0];

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}

/// The versions of `package` in `lock`, oldest first.
pub fn versions<'a>(lock: &'a str, package: &str) -> Vec<&'a str> {
    let field = |entry: &'a str, start: &str| {
        entry.lines().find_map(|line| line.strip_prefix(start)?.strip_suffix('"'))
    };
    let mut versions: Vec<_> = (lock.split("[[package]]"))
        .filter(|entry| field(entry, "name = \"") == Some(package))
        .filter_map(|entry| field(entry, "version = \""))
        .collect();
    versions.sort_by_key(|version| numbers(version));
    versions
}

/// What is wrong with `lock`, and how to mend it.
pub fn complaint(lock: &str) -> Option<String> {
    let versions = versions(lock, SYS);
    let [oldest, .., newest] = versions[..] else { return None };
    let or_else = match numbers(oldest)[..] >= OLDEST[..] {
        true => format!(", or run `cargo update {SYS}@{newest} --precise {oldest}`"),
        false => String::new(),
    };
    Some(format!(
        "has {SYS} {}. Only one would be linked, and the other's zones would never end. Upgrade \
         what `cargo tree -i {SYS}@{oldest}` shows{or_else}. If no program has both, set {ALLOW}=1.",
        versions.join(" and ")
    ))
}
