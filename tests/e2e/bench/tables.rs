//! What a census costs, and how that grows.

use crate::support::*;

#[test]
#[ignore = "make bench"]
fn census() {
    println!(
        "\n| Tasks | Open files | Pass over processes | Pass over files | kprof's CPU |\n|---|---|---|---|---|"
    );
    for processes in [1_000, 10_000] {
        let (crowd, holder) = (Cgroup::new("crowd"), Cgroup::new("holder"));
        let script = format!(
            "for _ in $(seq {processes}); do sleep 600 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0 & done; echo; wait"
        );
        let _crowd = started(crowd.command("sh").args(["-c", &script]));
        let mut taker = holder.command("sh");
        taker
            .args(["-c", "ulimit -n 4096; exec \"$0\" inotify-instances 999999 100000"])
            .arg(program("taker.c"));
        let _holder = started(&mut taker);
        let recording = record(&["-d", "20s", "--probes", "tables", "--program-stats"]);
        let cost = &recording.json["cost"];
        let [tasks, files] = ["count_processes", "count_files"].map(|name| {
            let program = &cost["programs"][name];
            program["run_ns"].as_f64().unwrap_or(f64::NAN)
                / program["runs"].as_f64().unwrap_or(f64::NAN)
        });
        let share = 100.0 * cost["cpu_ns"].as_f64().unwrap() / recording.duration_ns();
        println!(
            "| {processes} | {} | {tasks:.0} ns each | {files:.0} ns each | {share:.1}% |",
            10 * processes
        );
    }
}
