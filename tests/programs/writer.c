// writer FILE COUNT BYTES: overwrites the start of FILE so many times, and prints how many
// nanoseconds that took.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((noinline)) static int save_record(int file, const char *data, long bytes) {
    return pwrite(file, data, bytes, 0) != bytes;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    int file = open(argv[1], O_WRONLY | O_CREAT, 0644);
    long count = atol(argv[2]), bytes = atol(argv[3]);
    char *data = calloc(1, bytes);
    long long began = now();
    for (long round = 0; round < count; round++)
        if (save_record(file, data, bytes))
            return 1;
    printf("%lld\n", now() - began);
    return 0;
}
