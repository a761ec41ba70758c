//! Stock daemons and their clients. Scripts have `$PORT` and the next, and a directory in memory.

/// The daemon and the neighbour share the first CPU, and the victim and the bystander the second.
pub struct Case {
    pub daemon: &'static str,
    /// Succeeds once the daemon answers.
    pub ready: &'static str,
    /// Works for `$T` seconds, and prints how much it did.
    pub victim: &'static str,
    pub neighbour: &'static str,
    pub bystander: &'static str,
    /// A second daemon, behind the first.
    pub upstream: &'static str,
}

pub const REDIS: Case = Case {
    daemon: "exec redis-server --bind 127.0.0.1 ::1 --port $PORT --unixsocket redis --save '' --enable-debug-command yes",
    ready: "redis-cli -p $PORT debug populate 300000",
    victim: "timeout $T redis-cli -p $PORT -r -1 ping | wc -l",
    neighbour: "exec redis-cli -p $PORT -r -1 keys 'none*'",
    bystander: "exec redis-cli -p $PORT -r -1 -i 0.01 ping",
    upstream: "",
};

pub const REDIS_ON_A_FILE: Case = Case {
    victim: "timeout $T redis-cli -s redis -r -1 ping | wc -l",
    neighbour: "while :; do redis-cli -h ::1 -p $PORT keys 'none*'; done",
    ..REDIS
};

pub const STARVED_REDIS: Case = Case {
    daemon: "exec nice -n 10 redis-server --bind 127.0.0.1 --port $PORT --save ''",
    ready: "redis-cli -p $PORT ping",
    neighbour: "exec stress-ng --cpu 6",
    ..REDIS
};

pub const POSTGRES: Case = Case {
    daemon: "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; AS='setpriv --reuid=65534 --regid=65534 --clear-groups'
        $AS initdb -N -A trust -U postgres postgres; exec $AS postgres -D postgres -h 127.0.0.1 -p $PORT -k ''",
    ready: "psql -h 127.0.0.1 -p $PORT -U postgres -c 'select 1' && echo 'select count(*) from generate_series(1, 5000)' >light &&
        echo 'select count(*) from generate_series(1, 50000) a, generate_series(1, 50) b' >heavy",
    victim: "pgbench -n -h 127.0.0.1 -p $PORT -U postgres -f light -T $T | sed -n 's/.*actually processed: //p'",
    neighbour: "exec pgbench -n -h 127.0.0.1 -p $PORT -U postgres -f heavy -c 4 -T 600",
    bystander: "exec pgbench -n -h 127.0.0.1 -p $PORT -U postgres -f light -R 20 -T 600",
    upstream: "",
};

/// The neighbour goes straight to the upstream, which compresses a large file for it.
pub const NGINX: Case = Case {
    daemon: "nginx front \"listen 127.0.0.1:$PORT; location / { proxy_pass http://127.0.0.1:$NEXT; }\"",
    upstream: "seq 300000 >large.html; echo >small.html
        nginx back \"listen 127.0.0.1:$NEXT; root .; gzip on; gzip_comp_level 9;\"",
    ready: "curl -fs 127.0.0.1:$PORT/small.html",
    victim: "wrk -t 1 -c 1 -d $T http://127.0.0.1:$PORT/small.html | awk '/requests in/ { print $1 }'",
    neighbour: "exec wrk -t 1 -c 1 -d 600 -H 'Accept-Encoding: gzip' http://127.0.0.1:$NEXT/large.html",
    bystander: "while sleep 0.1; do curl -s 127.0.0.1:$PORT/small.html; done",
};

/// It searches and writes each line before it reads the next.
pub const SYSLOG: Case = Case {
    daemon: "echo \"module(load=\\\"imuxsock\\\" SysSock.Use=\\\"off\\\") input(type=\\\"imuxsock\\\" Socket=\\\"$PWD/log\\\")
        main_queue(queue.type=\\\"Direct\\\") if re_match(\\$msg, '(1.*2.*3)+.*x') then stop
        action(type=\\\"omfile\\\" file=\\\"/dev/null\\\")\" >syslog.conf
        exec /usr/sbin/rsyslogd -n -f syslog.conf -i NONE",
    ready: "test -S log",
    victim: "yes | timeout $T logger -s -u log -d 2>&1 | wc -l",
    neighbour: "for each in 1 2 3 4; do yes $(seq -s '' 300) | logger -u log -d & done; wait",
    bystander: "while sleep 0.05; do echo line; done | logger -u log -d",
    upstream: "",
};

pub const DNS: Case = Case {
    daemon: "seq 20000 | sed 's/.*/10.0.0.1 host&.test/' >hosts; echo 'host1.test A' >light; echo '1.0.0.10.in-addr.arpa PTR' >heavy
        exec /usr/sbin/dnsmasq -d -C /dev/null -R -h -H \"$PWD/hosts\" -p $PORT -a 127.0.0.1 -z",
    ready: "dnsperf -s 127.0.0.1 -p $PORT -d light -n 1 -t 0.2 | grep 'completed: *1 '",
    victim: "yes host1.test | head -n 200000 >names; timeout $T dig @127.0.0.1 -p $PORT +short -f names | wc -l",
    neighbour: "exec dnsperf -s 127.0.0.1 -p $PORT -d heavy -q 150 -l 600",
    bystander: "exec dnsperf -s 127.0.0.1 -p $PORT -d light -Q 20 -l 600",
    upstream: "",
};

pub const FUSE: Case = Case {
    daemon: "mkdir real shared real/many; touch real/file; (cd real/many; seq 20000 | xargs touch)
        exec bindfs -f -o entry_timeout=0,attr_timeout=0 real shared",
    ready: "test -e shared/file",
    victim: "yes shared/file | timeout $T xargs -n 200 stat -c . | wc -l",
    neighbour: "while :; do ls -f shared/many; done",
    bystander: "while sleep 0.1; do test -e shared/file; done",
    upstream: "",
};

/// The reader is simply slower than any writer.
pub const PIPE: Case = Case {
    daemon: "mkfifo lines; exec xz -1 <>lines",
    ready: "test -p lines",
    victim: "timeout -s INT $T dd if=/dev/urandom of=lines bs=512 2>&1 | sed -n 's/+.*records out//p'",
    neighbour: "for each in $(seq 7); do dd if=/dev/urandom of=lines bs=512 & done; wait",
    bystander: "while sleep 0.1; do echo line; done >lines",
    upstream: "",
};

/// The neighbour is the daemon, here and in the next.
pub const SCANNER: Case = Case {
    daemon: "touch file other",
    ready: "test -e other",
    victim: "yes file | timeout $T xargs -n 100 wc -c | wc -l",
    neighbour: "exec $SCANNER file",
    bystander: "while sleep 0.1; do : <other; done",
    upstream: "",
};

pub const MUTEX: Case = Case {
    daemon: "$SHARER memory make; touch made",
    ready: "test -e made",
    victim: "timeout $T $SHARER memory 0 | wc -l",
    neighbour: "exec $SHARER memory 5000",
    bystander: "exec $SHARER memory condition",
    upstream: "",
};
