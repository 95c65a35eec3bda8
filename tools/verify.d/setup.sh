# shellcheck shell=bash
# Installs what the checks need. Apart from Debian's packages and rustup's `rust-src`,
# all of it stays in `$out`.

need_packages() {
    local package missing=() as_root=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# need_conda FOLDER ARGUMENT...
need_conda() {
    [[ -e $1/.complete ]] && return
    command -v micromamba >/dev/null || fail "this check installs ${*: -1} with micromamba, which is missing"
    rm -rf "$1"
    micromamba create -q -y -p "$1" -c conda-forge "${@:2}"
    touch "$1/.complete"
}

# Switches to a copy of the toolchain that can build the standard library, for any target and with
# any sanitizer.
need_std_source() {
    local version sysroot
    version=$(rustc -V | cut -d' ' -f2)
    sysroot=$(rustc --print sysroot)
    toolchain=$out/toolchain-$version
    if [[ ! -e $toolchain/.complete ]]; then
        # conda-forge, the second choice, can be several releases behind.
        [[ -d $sysroot/lib/rustlib/src ]] || rustup component add rust-src || true
        rm -rf "$toolchain"
        mkdir "$toolchain"
        cp -al "$sysroot"/{bin,lib} "$toolchain" 2>/dev/null || cp -a "$sysroot"/{bin,lib} "$toolchain"
        if [[ ! -d $toolchain/lib/rustlib/src ]]; then
            need_conda "$out/rust-src-$version" --no-deps "rust-src=$version"
            cp -a "$out/rust-src-$version/lib/rustlib/src" "$toolchain/lib/rustlib"
        fi
        touch "$toolchain/.complete"
    fi
    export PATH=$toolchain/bin:$PATH RUSTC_BOOTSTRAP=1
    # Otherwise the compiler's library is found in the original, which then counts as the sysroot.
    unset LD_LIBRARY_PATH
}

# The two objects that start and end every MinGW program, which `-Zbuild-std` does not build.
need_mingw_startup() {
    local name objects=$toolchain/lib/rustlib/$WINDOWS/lib
    mkdir -p "$objects"
    for name in rsbegin rsend; do
        [[ -e $objects/$name.o ]] || rustc --target "$WINDOWS" --emit=obj --cap-lints allow \
            -o "$objects/$name.o" "$toolchain/lib/rustlib/src/rust/library/rtstartup/$name.rs"
    done
}

need_wine_prefix() {
    export WINEPREFIX=$out/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe='
    local random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [[ -d $WINEPREFIX/drive_c ]] || wine wineboot --init
    [[ -e $random ]] || x86_64-w64-mingw32-gcc -shared -o "$random" tools/verify.d/prng.c -ladvapi32
}
