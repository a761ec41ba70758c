//! Compiles the BPF programs and generates the Rust view of their types.

#[cfg(not(feature = "host"))]
fn main() {}

#[cfg(feature = "host")]
fn main() {
    println!("cargo::rerun-if-changed=bpf");
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let built = libbpf_cargo::SkeletonBuilder::new()
        .source("bpf/kprof.bpf.c")
        .obj(out.join("kprof.bpf.o"))
        .clang_args(["-mcpu=v3", "-Wall", "-Werror"])
        // A missing formatter is passed over, but the stub in rustup's minimal toolchain would fail.
        .rustfmt(out.join("no-rustfmt"))
        .build_and_generate(out.join("kprof.skel.rs"));
    if let Err(error) = built {
        eprintln!("cannot compile the BPF programs (is clang 14 or later installed?): {error:#}");
        std::process::exit(1);
    }
}
