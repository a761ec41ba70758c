fn main() -> std::process::ExitCode {
    kprof::run_kubectl()
}
