// mapper MAPPINGS: makes so many mappings and prints a line. Then it maps and unmaps a page without
// end. On SIGUSR1 it prints the longest that this has taken, in nanoseconds.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define PAGE 4096

static volatile sig_atomic_t is_asked;

static void ask(int signal) {
    is_asked = signal;
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void *map(int protection) {
    return mmap(0, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int argc, char **argv) {
    // Neighbours with the same protection would merge.
    for (long left = argc == 2 ? atol(argv[1]) : 0; left > 0; left--)
        map(left % 2 ? PROT_READ : PROT_NONE);
    signal(SIGUSR1, ask);
    puts("ready");
    for (long longest = 0;;) {
        fflush(stdout);
        long began = now();
        munmap(map(PROT_WRITE), PAGE);
        long took = now() - began;
        longest = took > longest ? took : longest;
        if (is_asked) {
            printf("%ld\n", longest);
            is_asked = longest = 0;
        }
    }
}
