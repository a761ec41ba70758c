//! Cgroups that a workload or a user names like another's container.

use std::os::unix::fs::chown;

use crate::support::*;

#[test]
fn a_cgroup_named_like_anothers_container_is_shown_within_its_maker_and_is_no_target() {
    let (directory, uid) = (scratch(), "ab".repeat(16));
    let [id, outer] = ["c", "e"].map(|digit| digit.repeat(64));
    let claim = format!("kubepods/pod{uid}/{id}");
    let real = Cgroup::new(&claim);
    let container = Cgroup::new(&format!("docker/{outer}"));
    let in_container = container.child(&claim);
    let service = Cgroup::new("tenant.service");
    let in_service = service.child(&claim);
    for directory in service.directories.iter().chain(&in_service.directories) {
        chown(directory, Some(65534), None).unwrap();
    }
    let _hogs =
        [&real, &in_container, &in_service].map(|it| it.play("hog", directory.path(), None));

    let record = |target: &[&str]| record(&[&["--probes", "cpu", "-d", "500ms"], target].concat());
    let recording = record(&[]);
    let identity = |cgroup: &Cgroup| {
        ["name", "container_id", "pod_uid"].map(|it| recording.workload(&cgroup.path)[it].as_str())
    };
    assert_eq!(identity(&real), [Some("cccccccccccc"), Some(&id), Some(&uid)]);
    assert_eq!(identity(&in_container), [Some("eeeeeeeeeeee > cccccccccccc"), Some(&outer), None]);
    assert_eq!(identity(&in_service), [Some("tenant.service > cccccccccccc"), None, None]);
    for (target, expected) in [
        (["--pod", &uid], &real),
        (["--container", &id], &real),
        (["--container", &outer], &in_container),
    ] {
        let recording = record(&target);
        let sampled = [&real, &in_container, &in_service].into_iter().filter(|cgroup| {
            recording
                .list("workloads")
                .iter()
                .any(|it| it["cgroup"] == *cgroup.path && it["selected"] == true)
        });
        assert_eq!(Vec::from_iter(sampled.map(|it| &it.path)), [&expected.path], "{target:?}");
    }
}

/// As with kind: kprof runs in a node that has cgroup and PID namespaces of its own.
#[test]
fn a_node_that_is_a_container_reports_its_own_pods_and_names_a_culprit_on_another() {
    let (directory, [node, other]) = (scratch(), ["one", "two"].map(Cgroup::new));
    let [own, pods] = ["agent", "kubepods"].map(|it| node.child(it));
    let culprit = other.child("indexer");
    let _culprit = culprit.play("lister", directory.path(), Some(1));
    let join = |it: &std::path::PathBuf| {
        let kind = if it.join("cgroup.controllers").exists() {
            "cgroup2"
        } else {
            "cgroup -o \"$(grep -E '[:,]cpu[:,]' /proc/self/cgroup | cut -d: -f2)\""
        };
        let point = format!("/sys/fs/cgroup/{}", kind.len());
        format!("mkdir {point}; mount -t {kind} none {point}; echo 0 >{point}/agent/cgroup.procs; ")
    };
    let mounts: String = own.directories.iter().map(join).collect();
    let script = format!("mount -t tmpfs none /sys/fs/cgroup; {mounts} exec \"$0\" \"$@\"");
    let mut launcher = node.command("unshare");
    launcher.args(["--cgroup", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script, KPROF]);
    let recorder = Recorder::start_with(launcher, &["-d", "4s"]);
    let victim = pods.child("web");
    victim.set_cpu_quota(90_000);
    let _victim = victim.play("uploader", directory.path(), Some(0));
    let recording = recorder.wait();

    let (outside, text) = (format!("/[outside]{}", culprit.path), recording.text());
    let finding =
        recording.list("findings").iter().find(|it| it["id"] == "lock-holder").expect(&text);
    assert_eq!(
        [&finding["victims"][0], &finding["culprit"]],
        ["/kubepods/web", &outside],
        "{text}"
    );
    assert_eq!(recording.workload("/kubepods/web")["gauges"]["cpu_max_us"], 90_000);
    assert_eq!(recording.workload(&outside)["selected"], false);
    assert!(recording.list("blame").iter().all(|it| it["victim"] != *outside), "{text}");
}
