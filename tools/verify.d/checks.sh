# shellcheck shell=bash
# One function for each check of `tools/verify`.

readonly LINUX=x86_64-unknown-linux-gnu ARM64=aarch64-unknown-linux-gnu
readonly WINDOWS=x86_64-pc-windows-gnu MACOS=aarch64-apple-darwin
readonly IOS=aarch64-apple-ios ANDROID=aarch64-linux-android

# The library's tests, without those that only run the compiler.
readonly SUITE=(--lib --test suite --test observers --test placement --test spans --test stress)
readonly RUNNING_TESTS=("${SUITE[@]}" --test allocations --test process)

cargo_test() {
    cargo test --locked --quiet --no-fail-fast -p engine-jobs "$@"
}

# Gives this check a build folder of its own, since its flags or toolchain would rebuild everything.
build_apart() {
    export CARGO_TARGET_DIR=$out/$1 CARGO_INCREMENTAL=0
    export CARGO_PROFILE_DEV_DEBUG=0 CARGO_PROFILE_RELEASE_DEBUG=0
}

check_workflow() {
    need_conda "$out/linters" actionlint shellcheck
    export PATH=$out/linters/bin:$PATH
    actionlint .github/workflows/*.yml
    shellcheck --severity=warning --check-sourced --external-sources tools/verify
}

check_unsupported() {
    need_std_source
    build_apart cross
    local errors
    errors=$(cargo check --locked -Zbuild-std --target aarch64-pc-windows-msvc -p engine-jobs \
        --message-format short 2>&1 | grep -E '(^|: )error' | grep -v 'could not compile') || true
    echo "$errors"
    [[ $errors == *'engine-jobs cannot switch stacks'* && $errors != *$'\n'* ]] ||
        fail "Windows on ARM64 should get our error, and no other"
}

# type_check TARGET
type_check() {
    need_std_source
    build_apart cross
    cargo check --locked --quiet -Zbuild-std --target "$1" -p engine-jobs --all-targets \
        --config "target.$1.rustflags=['-Dwarnings']"
}

check_macos() {
    type_check "$MACOS"
}

check_ios() {
    type_check "$IOS"
}

check_android() {
    type_check "$ANDROID"
}

# Tests always unwind, so this runs the examples.
check_abort() {
    export CARGO_PROFILE_DEV_PANIC=abort
    local example
    for example in engine-jobs/examples/*.rs; do
        # That one needs a profiler.
        [[ $example != *tracy* ]] || continue
        echo "$example"
        cargo run --locked --quiet -p engine-jobs --example "$(basename "$example" .rs)" >/dev/null
    done
}

# A plain `cargo test` optimizes the library a little, and the bound on a fiber's memory needs that.
check_debug() {
    TEST_PATIENCE=600 cargo_test --config profile.test.package.engine-jobs.opt-level=0 \
        "${RUNNING_TESTS[@]}" -- --skip a_hundred_thousand_fibers
}

check_lto() {
    CARGO_PROFILE_RELEASE_LTO=fat CARGO_PROFILE_RELEASE_CODEGEN_UNITS=1 \
        cargo_test --release "${RUNNING_TESTS[@]}"
}

check_stress() {
    local frames=10000000
    [[ -z $quick ]] || frames=500000
    STRESS_FRAMES=${STRESS_FRAMES:-$frames} cargo_test --release --test stress -- --nocapture
}

# The tests in `process` crash on purpose or measure memory, and a sanitizer changes both.
sanitized_tests() {
    need_packages llvm
    export RUSTC_BOOTSTRAP=1 CARGO_PROFILE_DEV_DEBUG=line-tables-only TEST_PATIENCE=${TEST_PATIENCE:-900}
    if [[ $quick ]]; then
        cargo_test --target "$LINUX" --test stress "$@"
    else
        STRESS_FRAMES=100000 cargo_test --target "$LINUX" "${SUITE[@]}" "$@"
    fi
}

check_asan() {
    build_apart asan
    export RUSTFLAGS="-Zsanitizer=address --cfg engine_jobs_asan"
    # Each fiber gets a second stack for its locals, whose size is what starting one costs.
    export ASAN_OPTIONS=detect_leaks=1:detect_stack_use_after_return=1:max_uar_stack_size_log=16
    sanitized_tests --features corosensei/sanitizer
}

check_tsan() {
    need_std_source
    build_apart tsan
    export RUSTFLAGS="-Zsanitizer=thread --cfg engine_jobs_tsan"
    export TSAN_OPTIONS="suppressions='$PWD/tools/verify.d/tsan.supp'"
    sanitized_tests -Zbuild-std
}

check_arm64() {
    need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    need_std_source
    build_apart cross
    export TEST_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" TEST_PATIENCE=900
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$TEST_RUNNER
    # qemu's own memory and threads would be measured, and it takes no seccomp filter.
    cargo_test -Zbuild-std --target "$ARM64" "${RUNNING_TESTS[@]}" -- \
        --skip memory:: --skip a_refused_pin
    # Some ARM64 kernels have pages that are larger than a guard. With those, qemu crashes in any
    # program's backtrace.
    QEMU_PAGESIZE=65536 cargo_test -Zbuild-std --target "$ARM64" --test process -- \
        crashes:: --skip a_backtrace
}

check_windows() {
    need_packages gcc-mingw-w64-x86-64-posix wine wine64
    need_std_source
    need_mingw_startup
    need_wine_prefix
    build_apart cross
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine TEST_PATIENCE=900
    cargo_test -Zbuild-std --target "$WINDOWS" "${RUNNING_TESTS[@]}"
    # Wine's own timers and processor time are not those of Windows, so this shows only that it works.
    cargo run --locked --quiet -Zbuild-std --target "$WINDOWS" -p engine-jobs-benches --bin timers
}

check_jvm() {
    need_packages default-jre-headless
    LIBJVM=$(find /usr/lib/jvm/default-java/ -name libjvm.so -print -quit) cargo_test --test jvm -- --ignored
}

check_gdb() {
    need_packages gdb
    cargo build --locked --quiet -p engine-jobs --example stalls
    local source=engine-jobs/examples/stalls.rs hook wait
    hook=stalls.rs:$(grep -n log.send $source | cut -d: -f1)
    wait=stalls.rs:$(grep -n fence.wait $source | cut -d: -f1)
    gdb -batch -nx -x tools/engine_jobs_gdb.py -ex "break $hook" -ex run -ex jobs -ex 'jobs 0' \
        "$out/../debug/examples/stalls" >"$out/gdb.txt"
    grep "^0 .*$wait" "$out/gdb.txt" && grep "^#.*$wait" "$out/gdb.txt" || fail "gdb did not show the job's wait"
}

check_models() {
    tools/check-models ${quick:+"$quick"}
}

check_adoption() {
    tools/check-adoption
}
