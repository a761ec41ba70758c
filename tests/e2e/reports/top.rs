//! `kprof top`, in a pipe and in a terminal.

use super::*;

/// Two actors of the lock demo, each in a cgroup. The processes end before the cgroups go.
fn lock_incident(directory: &Path) -> ([Process; 2], [Cgroup; 2]) {
    let cgroups = ["lister", "uploader"].map(Cgroup::new);
    let actors = [("lister", &cgroups[0]), ("uploader", &cgroups[1])].map(|(actor, cgroup)| {
        Process::spawn(
            cgroup
                .command(KPROF)
                .args(["demo-actor", actor])
                .arg(directory)
                .stdout(std::process::Stdio::null()),
        )
    });
    (actors, cgroups)
}

/// A terminal of the test's own, which goes when it ends.
struct Tmux(PathBuf);

impl Tmux {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-f", "/dev/null", "-u", "-S"]).arg(&self.0).args(args);
        command
    }

    fn await_text(&self, text: &str) {
        wait_until(&format!("the terminal shows {text}"), || {
            stdout(&mut self.command(&["capture-pane", "-p"])).contains(text)
        });
    }

    fn press(&self, key: &str) {
        stdout(&mut self.command(&["send-keys", key]));
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}

#[test]
fn top_names_the_culprit_and_drills_down_to_stacks() {
    let directory = scratch();
    let shared = directory.path().join("shared");
    std::fs::create_dir(&shared).unwrap();
    let incident = lock_incident(&shared);
    let victim = &incident.1[1].path;

    let tmux = Tmux(directory.path().join("tmux"));
    let script =
        r#""$0" top -i 1s --probes cpu,lock --cgroup "$1"; echo "ended with $?"; read -r _"#;
    stdout(
        &mut tmux
            .command(&["new", "-d", "-x", "160", "-y", "60", "sh", "-c", script, KPROF, victim]),
    );
    tmux.await_text("directory lock");
    tmux.press("Enter");
    tmux.await_text("lister on lock (measured)");
    tmux.await_text("rwsem_down_write_slowpath");
    tmux.press("Escape");
    stdout(&mut tmux.command(&["resize-window", "-x", "80", "-y", "24"]));
    wait_until("a small terminal begins with the finding", || {
        let screen = stdout(&mut tmux.command(&["capture-pane", "-p"]));
        screen.starts_with("critical")
            && ["culprit: ", "scan_spool", "object: ", "RAN"].iter().all(|it| screen.contains(it))
    });
    tmux.press("q");
    tmux.await_text("ended with 0");

    let lines = stdout(&mut kprof(&[
        "top", "-d", "2s", "-i", "1s", "--probes", "cpu,lock", "--cgroup", victim,
    ]));
    assert_eq!(lines.matches("TOP CULPRIT").count(), 2, "{lines}");
    assert!(!lines.contains('\x1b'));
    let name = |row: &str| row.split_whitespace().next().unwrap_or_default().to_owned();
    let row = lines.lines().find(|row| name(row).ends_with("uploader")).unwrap();
    assert!(row.contains("lister"), "{lines}");
}
