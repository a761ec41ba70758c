//! Compiles the BPF programs and generates the Rust view of their types.

use std::env;
use std::path::PathBuf;

use libbpf_cargo::SkeletonBuilder;

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let built = SkeletonBuilder::new()
        .source("bpf/kprof.bpf.c")
        .obj(out.join("kprof.bpf.o"))
        .clang_args(["-mcpu=v3", "-Wall", "-Werror"])
        .build_and_generate(out.join("kprof.skel.rs"));
    if let Err(error) = built {
        eprintln!("cannot compile the BPF programs (is clang 14 or later installed?): {error:#}");
        std::process::exit(1);
    }
}
