//! Builds the program that runs on the simulated machine, and runs trials with it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use engine_jobs_manycore::{Outcome, Trial};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

pub struct Simulator {
    pub executable: PathBuf,
}

impl Simulator {
    /// Compiles all but the machine with ThreadSanitizer's hooks, and leaves out the sanitizer's runtime.
    pub fn build() -> Result<Self> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the simulated machine needs Linux on x86-64"
        );
        let here = std::env::current_exe()?;
        let folder = here.ancestors().nth(2).context("no target folder")?.join("manycore");
        let (std_source, std) =
            ("machine/std_with_pause.rs", folder.join("libstd_with_pause.rlib"));
        std::fs::create_dir_all(&folder)?;
        run(tool("rustc").args(["--edition=2024", "-O", std_source, "-o"]).arg(&std))?;

        let everywhere = [
            "-Cunsafe-allow-abi-mismatch=sanitizer".to_owned(),
            format!("-L{}", folder.display()),
            format!("--extern=std={}", std.display()),
        ];
        let flags = [
            "rustflags=['-Zsanitizer=thread', '-Zexternal-clangrt']",
            "build-override.rustflags=[]",
            "package.engine-jobs-machine.rustflags=[]",
        ];
        let mut cargo = tool(env!("CARGO"));
        cargo.args(["build", "--release", "--quiet", "-Zprofile-rustflags", "--target", TARGET]);
        cargo.args(["--bin=simulated", "--no-default-features", "--features=simulated"]);
        cargo.args(flags.map(|flag| format!("--config=profile.release.{flag}")));
        run(cargo
            .env("CARGO_TARGET_DIR", &folder)
            .env("CARGO_ENCODED_RUSTFLAGS", everywhere.join("\x1f")))?;
        Ok(Self { executable: folder.join(TARGET).join("release/simulated") })
    }

    /// Addresses decide which data share a cache line, so the program gets the same ones every time.
    pub fn run(&self, trial: &Trial) -> Result<Outcome> {
        let mut command = Command::new("setarch");
        command.arg("--addr-no-randomize").arg(&self.executable).env_clear();
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn())
            .context("cannot run `setarch`, which is part of util-linux")?;
        child.stdin.take().context("no pipe")?.write_all(&serde_json::to_vec(trial)?)?;
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{} on {} cores: {}",
            trial.frame,
            trial.cores,
            output.status
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

/// Sanitizers are unstable, which this variable allows on a stable compiler.
fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.current_dir(Path::new(PACKAGE)).env("RUSTC_BOOTSTRAP", "1");
    command
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} could not build the simulated program");
    Ok(())
}
