//! Compiles the BPF programs and generates the Rust view of their types.

#[cfg(not(feature = "host"))]
fn main() {}

#[cfg(feature = "host")]
fn main() {
    println!("cargo::rerun-if-changed=bpf");
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let builder = |name: &str, define: &str| {
        let mut builder = libbpf_cargo::SkeletonBuilder::new();
        builder
            .source("bpf/kprof.bpf.c")
            .obj(out.join(name))
            .clang_args(["-mcpu=v3", "-Wall", "-Werror", define])
            // A missing formatter is passed over, but the stub in rustup's minimal toolchain would fail.
            .rustfmt(out.join("no-rustfmt"));
        builder
    };
    let built = builder("kprof.bpf.o", "-UKPROF_LEGACY")
        .build_and_generate(out.join("kprof.skel.rs"))
        .and_then(|_| builder("legacy.bpf.o", "-DKPROF_LEGACY").build());
    if let Err(error) = built {
        eprintln!("cannot compile the BPF programs (is clang 14 or later installed?): {error:#}");
        std::process::exit(1);
    }
}
