//! Runs one case's parts, each in a cgroup of its own.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::cases::Case;
use crate::agent::harness::free_port;
use crate::support::*;

/// Serves a file with these settings, on one thread.
const NGINX: &str = "nginx() { echo \"daemon off; master_process off; pid $1.pid; events {} http { access_log off; \
    $(for it in client_body proxy fastcgi uwsgi scgi; do echo ${it}_temp_path temp\\;; done) server { $2 } }\" >$1.conf
    exec /usr/sbin/nginx -p \"$PWD\" -c $1.conf -e stderr; }";

/// Fields drop in order: the cgroups, which end their processes, and last the files.
pub struct Stage {
    pub daemon: Cgroup,
    pub upstream: Cgroup,
    pub victim: Cgroup,
    pub neighbour: Cgroup,
    pub bystander: Cgroup,
    _all: Cgroup,
    running: std::cell::RefCell<Vec<Process>>,
    /// Keeps a mount namespace, so that no mount outlasts the test.
    namespace: Process,
    case: Case,
    ports: [String; 2],
    pub directory: tempfile::TempDir,
}

impl Stage {
    /// Each thread competes for a CPU by itself.
    pub fn set(case: Case) -> Stage {
        Stage::with(case, Cgroup::bare_child)
    }

    pub fn with(case: Case, make: fn(&Cgroup, &str) -> Cgroup) -> Stage {
        let (all, directory) = (Cgroup::new("all"), tempfile::tempdir_in("/dev/shm").unwrap());
        std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o777)).unwrap();
        let [daemon, upstream, victim, neighbour, bystander] =
            ["daemon", "upstream", "shop", "reports", "bystander"].map(|it| make(&all, it));
        let namespace =
            started(Command::new("unshare").args(["-m", "sh", "-c", "echo; exec sleep 9999"]));
        let ports = [0; 2].map(|_| free_port());
        let running = Default::default();
        let stage = Stage {
            daemon,
            upstream,
            victim,
            neighbour,
            bystander,
            _all: all,
            running,
            namespace,
            case,
            ports,
            directory,
        };
        stage.start(&stage.upstream, 0, stage.case.upstream);
        stage.start(&stage.daemon, 0, stage.case.daemon);
        wait_until("the daemon answers", || {
            stage.command(&stage.victim, 1, stage.case.ready).output().unwrap().status.success()
        });
        stage.start(&stage.bystander, 1, stage.case.bystander);
        stage
    }

    pub fn command(&self, cgroup: &Cgroup, cpu: usize, script: &str) -> Command {
        let mut command = on_cpu(cgroup.command("nsenter"), cpu);
        command.args(["-m", "-t", &self.namespace.0.id().to_string(), "sh", "-c"]);
        command
            .arg(format!("{NGINX}; cd {:?}; {script}", self.directory.path()))
            .stdin(Stdio::null());
        command.envs(["PORT", "NEXT"].into_iter().zip(&self.ports));
        command
            .env("SCANNER", program("scanner.c"))
            .env("SHARER", program("sharer.c"))
            .env("PGDATABASE", "postgres");
        command
    }

    pub fn start(&self, cgroup: &Cgroup, cpu: usize, script: &str) {
        let mut command = self.command(cgroup, cpu, script);
        self.running
            .borrow_mut()
            .push(Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null())));
    }

    pub fn begin_trouble(&self) {
        self.start(&self.neighbour, 0, self.case.neighbour);
    }

    /// What the victim does in a second, by its own count.
    pub fn rate(&self, seconds: u32) -> f64 {
        let printed = stdout(
            self.command(&self.victim, 1, self.case.victim)
                .env("T", seconds.to_string())
                .stderr(Stdio::inherit()),
        );
        printed.trim().parse::<f64>().unwrap_or_else(|_| panic!("{printed:?}")) / f64::from(seconds)
    }
}
