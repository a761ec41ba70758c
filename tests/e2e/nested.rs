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
