//! Debian's programs, as victims and as neighbours.

use std::any::Any;
use std::path::Path;
use std::process::Stdio;

use crate::support::*;

/// A program that runs until this is dropped.
pub struct Running {
    pub cgroup: Cgroup,
    _parts: Vec<Box<dyn Any>>,
}

/// The files that they work on.
pub fn prepare(directory: &Path) {
    let script = "mkdir victim neighbour; cp -r /usr/include/linux victim/tree; cp -r victim/tree neighbour; cd victim
        (cd tree; git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm tree)
        sqlite3 rows.db 'create table rows (at, body)'
        printf '#include <stdio.h>\\nint main(void) { return puts(\"\"); }\\n' | tee main.c >../neighbour/main.c
        printf 'all: 1 2 3 4 5 6 7 8\\n1 2 3 4 5 6 7 8:\\n\\tcc -O2 -o out$@ main.c\\n.PHONY: 1 2 3 4 5 6 7 8\\n' >../neighbour/Makefile
        chmod 777 . ..; sync -f .";
    stdout(&mut shell(std::process::Command::new("sh"), directory, script));
}

fn repeat(cgroup: &Cgroup, cpu: Option<usize>, directory: &Path, step: &str) -> Box<dyn Any> {
    let command = cpu.into_iter().fold(cgroup.command("sh"), on_cpu);
    let mut command = shell(command, directory, &format!("while :; do {step}; done"));
    Box::new(Process::spawn(command.env("TMPDIR", directory).stdout(Stdio::null())))
}

/// The file `victim/progress` grows with its work. A server's client is a part of it.
pub fn victim(name: &str, directory: &Path, cpu: Option<usize>, pause: &str) -> Running {
    let (cgroup, directory) = (Cgroup::new(name).bare(), directory.join("victim"));
    let container = (name == "runc").then(|| Container::new(&["runc"]));
    let mut _parts: Vec<Box<dyn Any>> = Vec::new();
    let mut load = |server: Server, amount| {
        let serving = server.start(&cgroup, cpu, &directory);
        let client = server.client(&serving, 1, amount);
        _parts.push(Box::new(serving));
        client
    };
    let step = match name {
        "redis" => load(Server::Redis, 500),
        "postgres" => load(Server::Postgres, 20),
        "nginx" => load(Server::Nginx, if pause.is_empty() { 600 } else { 1 }),
        "sqlite" => format!("sqlite3 rows.db '{}'", "insert into rows values (1, 2);".repeat(10)),
        "cc" => "cc -O2 -c main.c".into(),
        "git" => "git -C tree status".into(),
        _ => container.as_ref().unwrap().script(&["true"]),
    };
    _parts.insert(0, repeat(&cgroup, cpu, &directory, &format!("{step}; echo >>progress{pause}")));
    _parts.push(Box::new(container));
    Running { cgroup, _parts }
}

pub fn neighbour(name: &str, directory: &Path, cpu: Option<usize>, pause: &str) -> Running {
    let cgroup = Cgroup::new(name).bare();
    let step = match name {
        "tar" => "tar -cf backup.tar tree; sync backup.tar",
        "rsync" => "rsync -a --ignore-times tree/ mirror",
        "find" => "find .. -ignore_readdir_race -newer main.c 2>&1 || :",
        "make" => "make -s -j4",
        "monitor" => "ps -eLo pid,pss,wchan,args",
        _ => "stress-ng -q -t 600 --cpu 6",
    };
    let _parts =
        vec![repeat(&cgroup, cpu, &directory.join("neighbour"), &format!("{step}{pause}"))];
    Running { cgroup, _parts }
}
