//! With the feature `tracy`, refuses to build a game that has two copies of Tracy.

#[path = "src/observers/tracy/copies.rs"]
mod copies;

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed={}", copies::ALLOW);
    if env::var_os("CARGO_FEATURE_TRACY").is_none() || env::var_os(copies::ALLOW).is_some() {
        return;
    }
    // Cargo does not say where the game is. It is nearly always above one of these.
    let starts = ["OUT_DIR", "PWD"].map(env::var_os);
    let folders = starts.iter().flatten().flat_map(|start| Path::new(start).ancestors());
    let game = folders.map(|folder| folder.join("Cargo.lock")).find_map(|path| {
        let lock = fs::read_to_string(&path).ok()?;
        (!copies::versions(&lock, env!("CARGO_PKG_NAME")).is_empty()).then_some((path, lock))
    });
    if let Some((path, lock)) = game {
        println!("cargo::rerun-if-changed={}", path.display());
        if let Some(complaint) = copies::complaint(&lock) {
            println!("cargo::error={} {complaint}", path.display());
        }
    }
}
