// storm KIND MILLISECONDS: repeats one operation for that long, and prints how often a second.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 4

static int there[2], back[2], file;
static volatile int stopped;

static void serve(long round) {
    char byte = 0;
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
        exit(1);
}

static void *return_serves(void *unused) {
    char byte;
    while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
        ;
    return unused;
}

// All threads share one directory's lock.
static void create_and_unlink(long round) {
    char name[32];
    snprintf(name, sizeof(name), "file-%d", gettid());
    close(open(name, O_WRONLY | O_CREAT, 0644));
    unlink(name);
}

static void log_line(long round) {
    static const char line[200];
    off_t end = (round % 20000 + 1) * sizeof(line);
    if (pwrite(file, line, sizeof(line), end - sizeof(line)) < 0)
        exit(1);
    posix_fadvise(file, 0, end, POSIX_FADV_DONTNEED);
}

static void compute(long round) {
    volatile unsigned long state = round;
    for (int step = 0; step < 1000; step++)
        state = state * 6364136223846793005UL + 1;
}

static void call(long round) {
    syscall(SYS_getppid);
}

static const struct kind {
    const char *name;
    void (*operation)(long round);
    int threads;
} kinds[] = {
    {"switch", serve, 1},    {"lock", create_and_unlink, 4}, {"fadvise", log_line, 1},
    {"compute", compute, 2}, {"syscall", call, 1},
};

static void *repeat(void *kind) {
    long rounds = 0;
    while (!stopped)
        ((const struct kind *)kind)->operation(rounds++);
    return (void *)rounds;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    const struct kind *kind = 0;
    for (size_t index = 0; argc == 3 && index < sizeof(kinds) / sizeof(*kinds); index++)
        if (!strcmp(kinds[index].name, argv[1]))
            kind = &kinds[index];
    file = open("log", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (!kind || pipe(there) || pipe(back))
        return 2;
    pthread_t partner, threads[MAX_THREADS];
    if (kind->operation == serve) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof(one), &one);
        pthread_create(&partner, 0, return_serves, 0);
    }
    double began = now(), total = 0;
    for (int index = 0; index < kind->threads; index++)
        pthread_create(&threads[index], 0, repeat, (void *)kind);
    usleep(atol(argv[2]) * 1000);
    stopped = 1;
    for (int index = 0; index < kind->threads; index++) {
        void *rounds;
        pthread_join(threads[index], &rounds);
        total += (long)rounds;
    }
    printf("%f\n", total / (now() - began));
    return 0;
}
