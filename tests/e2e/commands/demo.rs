use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

fn assert_tidy(demo: &Process, files: &tempfile::TempDir) {
    let (mount, own) = own_cgroup("").or_else(|| own_cgroup("cpu")).unwrap();
    let cgroup = mount.join(format!("{own}/kprof-demo-{}", demo.0.id()).trim_start_matches('/'));
    assert!(!cgroup.exists());
    assert_eq!(std::fs::read_dir(files.path()).unwrap().count(), 0);
}

#[test]
fn it_explains_an_incident_and_writes_a_page() {
    let (here, files) = (scratch(), scratch());
    let text =
        stdout(kprof(&["demo", "-d", "2s", "--dir"]).arg(files.path()).current_dir(here.path()));
    for expected in
        ["What api measured itself", "indexer made api wait", "create_upload", "scan_spool", "Fix:"]
    {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
    let page = std::fs::read_to_string(here.path().join("kprof-demo-lock.html")).unwrap();
    assert!(page.contains("scan_spool"));
}

#[test]
fn it_cleans_up_on_ctrl_c() {
    let files = scratch();
    let mut command = kprof(&["demo", "dentry", "-d", "10m", "-o", "/dev/null", "--dir"]);
    let mut demo = Process::spawn(command.arg(files.path()).stderr(Stdio::piped()));
    let mut lines = BufReader::new(demo.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("beside")));
    demo.signal(libc::SIGINT);
    assert!(lines.any(|line| line.contains("interrupted")));
    assert_eq!(demo.0.wait().unwrap().code(), Some(1));
    assert_tidy(&demo, &files);
}
