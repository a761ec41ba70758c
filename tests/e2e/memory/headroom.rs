use super::*;
use crate::agent::harness::*;

#[test]
#[ignore = "needs a guest"]
fn a_recording_gives_way_to_the_agent_whose_limit_it_shares() {
    let (node, directory) = (Node::new("max"), scratch());
    let (pod, output) = (&node.victim, directory.path().join("out.kprof"));
    pod.set_memory("max", "512M");
    // As the kubelet sets it.
    pod.set_memory("oom.group", "1");
    let agent = Agent::spawn(
        agent_command(pod.command(KPROF), directory.path()).args(["--probes", "cpu"]),
        directory.path(),
    );
    let record = || {
        let mut command = pod.command(KPROF);
        command.args(["record", "--probes", "cpu", "-o"]).arg(&output);
        command
    };
    let log = directory.path().join("record.log");
    let mut recorder = Process::spawn(
        record().stdout(std::process::Stdio::null()).stderr(fs::File::create(&log).unwrap()),
    );
    wait_until("it records", || fs::read_to_string(&log).unwrap().contains("Recording until"));
    let statistics = fs::read_to_string(pod.directories[0].join("memory.stat")).unwrap();
    let held = statistics
        .lines()
        .filter_map(|line| line.strip_prefix("anon ").or(line.strip_prefix("kernel ")));
    pod.set_memory(
        "max",
        &(held.map(|bytes| bytes.parse::<u64>().unwrap()).sum::<u64>() + (80 << 20)).to_string(),
    );
    wait_until("it ends", || recorder.0.try_wait().unwrap().is_some());
    assert!(fs::read_to_string(&log).unwrap().contains("ending early") && output.exists());
    assert!(refusal(&mut record(), 1).contains("kubectl kprof record"));
    agent.stop();
}
