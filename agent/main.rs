fn main() -> std::process::ExitCode {
    kprof::run()
}
