//! Debian's servers, on loopback or a socket of their own, and the clients that load them.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Cgroup, Process, on_cpu, stdout, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Redis,
    Nginx,
    Postgres,
}

pub struct Serving {
    pub port: u16,
    _process: Process,
}

const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
const POSTGRES: &str = "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH";

pub fn shell(mut command: Command, directory: &Path, script: &str) -> Command {
    command.args(["-ec", script]).current_dir(directory).stdin(Stdio::null());
    command
}

impl Server {
    /// Its files are in `directory`, which any user must be able to reach.
    pub fn start(self, cgroup: &Cgroup, cpu: Option<usize>, directory: &Path) -> Serving {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port();
        fs::set_permissions(directory, fs::Permissions::from_mode(0o777)).unwrap();
        let run = |script: &str| stdout(&mut shell(cgroup.command("sh"), directory, script));
        let is_new = !directory.join("postgres").exists();
        let script = match self {
            Server::Redis => format!("exec redis-server --bind 127.0.0.1 --port {port} --save ''"),
            Server::Nginx => {
                let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
                let temporary = temporary.map(|it| format!("{it}_temp_path nginx-temp;")).concat();
                let settings = format!(
                    "daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary} \
                     keepalive_requests 1000000; log_format mark .; access_log progress mark; \
                     server {{ listen {address}; root .; }} }}"
                );
                fs::write(directory.join("nginx.conf"), settings).unwrap();
                fs::write(directory.join("index.html"), [b'x'; 2048]).unwrap();
                "exec /usr/sbin/nginx -p \"$PWD\" -c nginx.conf -e stderr".into()
            }
            Server::Postgres => {
                if is_new {
                    run(&format!(
                        "{POSTGRES}; {AS_NOBODY} initdb -N -A trust -U postgres postgres"
                    ));
                }
                format!(
                    "{POSTGRES}; exec {AS_NOBODY} postgres -D postgres -h 127.0.0.1 -p {port} -k '' -c max_wal_size=64MB -c min_wal_size=32MB"
                )
            }
        };
        let command = cpu.into_iter().fold(cgroup.command("sh"), on_cpu);
        let mut server = shell(command, directory, &script);
        let _process = Process::spawn(server.stdout(Stdio::null()).stderr(Stdio::null()));
        wait_until("the server listens", || TcpStream::connect(address).is_ok());
        if self == Server::Postgres {
            run(&format!(
                "until pg_isready -h 127.0.0.1 -p {port}; do sleep 0.1; done; \
                 pgbench -i -q -h 127.0.0.1 -p {port} -U postgres postgres"
            ));
        }
        Serving { port, _process }
    }

    /// A command line that makes so many requests, or for nginx goes on for so many seconds.
    pub fn client(self, serving: &Serving, connections: u32, amount: u32) -> String {
        let (port, c, n) = (serving.port, connections, amount);
        match self {
            Server::Redis => format!("redis-benchmark -p {port} -t get -c {c} -n {n} --csv"),
            Server::Nginx => format!("wrk -t 1 -c {c} -d {n} http://127.0.0.1:{port}/index.html"),
            Server::Postgres => format!(
                "{POSTGRES} PGSSLMODE=disable pgbench -n -h 127.0.0.1 -p {port} -U postgres -c {c} -t {n} postgres"
            ),
        }
    }

    /// Requests a second, from what its client printed.
    pub fn rate_in(self, printed: &str) -> f64 {
        let before = match self {
            Server::Redis => "\"GET\",\"",
            Server::Nginx => "Requests/sec:",
            Server::Postgres => "tps =",
        };
        let rest = printed.split_once(before).unwrap_or_else(|| panic!("{printed}")).1.trim_start();
        rest.split(['"', ' ', '\n']).next().unwrap().parse().unwrap()
    }
}
