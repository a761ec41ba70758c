// watcher DIRECTORY MODE [NAMES]: does one thing for ever. It prints a line once it is ready, and
// on SIGUSR1 the nanoseconds that it has spent on that thing, or for `close` how often it has done
// it.
//   rewatch: leaves NAMES negative dentries, which each new watch walks under the directory's
//   spinlock stat:    takes that spinlock for a moment, every millisecond close:   closes an
//   inotify instance, which waits for a piece of kernel work
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static volatile long spent;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void report(int signal) {
    dprintf(1, "%ld\n", spent);
}

__attribute__((noinline)) static int watch_anew(int instance) {
    return inotify_add_watch(instance, ".", IN_MODIFY) +
           inotify_add_watch(instance, ".", IN_MOVE_SELF);
}

int main(int argc, char **argv) {
    if (argc < 3 || chdir(argv[1]))
        return 2;
    for (int count = argc > 3 ? atoi(argv[3]) : 0; count > 0; count--) {
        char name[16];
        snprintf(name, sizeof(name), "%d", count);
        access(name, F_OK);
    }
    int instance = inotify_init();
    signal(SIGUSR1, report);
    report(0);
    for (;;) {
        long began = now();
        if (!strcmp(argv[2], "rewatch")) {
            watch_anew(instance);
        } else if (!strcmp(argv[2], "stat")) {
            stat(argv[1], &(struct stat){});
        } else {
            inotify_add_watch(instance, ".", IN_MOVE_SELF);
            close(instance);
            instance = inotify_init();
        }
        spent += strcmp(argv[2], "close") ? now() - began : 1;
        usleep(1000);
    }
}
