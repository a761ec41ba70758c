// usage: locker FILE flock|posix|ofd|retry HOLD_MS REST_MS
// Takes a file's lock again and again. On SIGUSR1 it prints the nanoseconds that it has waited.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static volatile long waited, since;
static sigset_t asked;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *report(void *unused) {
    do {
        printf("%ld\n", waited + (since ? now() - since : 0));
        fflush(stdout);
    } while (!sigwait(&asked, &(int){0}));
    return 0;
}

__attribute__((noinline)) static void set_lock(int file, const char *how, int type) {
    struct flock range = {.l_type = type, .l_start = 8, .l_len = 8};
    int operation = type == F_UNLCK ? LOCK_UN : LOCK_EX;
    if (!strcmp(how, "flock"))
        flock(file, operation);
    else if (!strcmp(how, "retry"))
        while (flock(file, operation | LOCK_NB))
            usleep(20000);
    else if (fcntl(file, strcmp(how, "ofd") ? F_SETLKW : F_OFD_SETLKW, &range))
        exit(1);
}

int main(int count, char **arguments) {
    int file = count == 5 ? open(arguments[1], O_RDWR | O_CREAT, 0600) : -1;
    sigaddset(&asked, SIGUSR1);
    if (file < 0 || sigprocmask(SIG_BLOCK, &asked, 0) ||
        pthread_create(&(pthread_t){0}, 0, report, 0))
        return 2;
    for (;;) {
        since = now();
        set_lock(file, arguments[2], F_WRLCK);
        waited += now() - since;
        since = 0;
        usleep(1000 * atoi(arguments[3]));
        set_lock(file, arguments[2], F_UNLCK);
        usleep(1000 * atoi(arguments[4]));
    }
}
