// usage: taker TABLE UID AMOUNT
// Takes that many entries of a shared table, or all that it gets, and prints how many. On each
// SIGUSR1 it asks for 200 more, and prints how often it was refused.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRIES 200

static const char *table;
static int watcher = -1, datagrams = -1, stream = -1;

static bool is(const char *name) {
    return !strcmp(table, name);
}

static void *sleep_for_good(void *unused) {
    pause();
    return 0;
}

static struct sockaddr_in endpoint(unsigned address, int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(address)}};
}

// A connection that nobody accepts or reads. SERVER has the address of another's listener.
static int connection(void) {
    static int listener = -1;
    static struct sockaddr_in server;
    if (getenv("SERVER")) {
        server = endpoint(ntohl(inet_addr(getenv("SERVER"))), 7000);
    } else if (listener < 0) {
        server = endpoint(INADDR_ANY, getenv("LISTEN") ? 7000 : 0);
        socklen_t length = sizeof(server);
        listener = socket(AF_INET, SOCK_STREAM, 0);
        if (bind(listener, (void *)&server, length) || listen(listener, 4096) ||
            getsockname(listener, (void *)&server, &length))
            return -1;
    }
    int client = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){1}, sizeof(struct timeval));
    return connect(client, (void *)&server, sizeof(server)) ? -1 : client;
}

static bool fill_socket(int socket) {
    static char data[1 << 16];
    while (send(socket, data, sizeof(data), MSG_DONTWAIT) > 0) {
    }
    return errno == EAGAIN;
}

static bool send_to(int socket, unsigned address) {
    struct sockaddr_in peer = endpoint(address, 9);
    return sendto(socket, "", 1, 0, (void *)&peer, sizeof(peer)) == 1;
}

__attribute__((noinline)) static bool take_entry(void) {
    static unsigned taken;
    char name[64];
    snprintf(name, sizeof(name), "/dev/shm/taker-%d-%u", getpid(), ++taken);
    if (is("pids")) {
        pthread_t thread;
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 1 << 17);
        return !pthread_create(&thread, &small, sleep_for_good, 0);
    }
    if (is("inotify-watches"))
        return !close(creat(name, 0600)) && inotify_add_watch(watcher, name, IN_MODIFY) >= 0;
    if (is("inotify-instances"))
        return inotify_init1(0) >= 0;
    if (is("files"))
        return open("/dev/null", O_RDONLY) >= 0;
    if (is("aio"))
        return !syscall(SYS_io_setup, 10, &(long){0});
    if (is("keys"))
        return syscall(SYS_add_key, "user", name, "x", 1, KEY_SPEC_SESSION_KEYRING) >= 0;
    if (is("neighbours"))
        return send_to(datagrams, 0x0a010100 + taken);
    stream = connection();
    return stream >= 0 && (is("conntrack") || fill_socket(stream));
}

__attribute__((noinline)) static bool serve_request(void) {
    if (is("tcp-memory"))
        return fill_socket(stream);
    if (!is("conntrack"))
        return take_entry();
    int asker = socket(AF_INET, SOCK_DGRAM, 0);
    bool is_sent = send_to(asker, INADDR_LOOPBACK);
    close(asker);
    return is_sent;
}

int main(int count, char **arguments) {
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    if (count != 4 || sigprocmask(SIG_BLOCK, &go, 0) || setuid(atoi(arguments[2])))
        return 2;
    table = arguments[1];
    if (is("inotify-watches"))
        watcher = inotify_init1(0);
    if (is("keys"))
        syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, 0);
    if (is("tcp-memory"))
        stream = connection();
    if (is("neighbours")) {
        datagrams = socket(AF_INET, SOCK_DGRAM, 0);
        setsockopt(datagrams, IPPROTO_IP, IP_RECVERR, &(int){1}, sizeof(int));
    }
    int outcome = 0;
    while (outcome < atoi(arguments[3]) && take_entry())
        outcome++;
    for (;;) {
        printf("%d\n", outcome);
        fflush(stdout);
        sigwait(&go, &(int){0});
        outcome = 0;
        for (int try = 0; try < TRIES; try++, usleep(1000))
            outcome += !serve_request();
    }
}
