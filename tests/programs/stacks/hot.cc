// hot spin|advise|signal|sort MILLISECONDS, or hot plugin MILLISECONDS LIBRARY
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

// The barrier after a call keeps it from becoming a jump, which would leave no frame.
#define KEEP_FRAME() asm volatile("" ::: "memory")
#define SEPARATE __attribute__((noipa))

static std::chrono::steady_clock::time_point deadline;
static volatile unsigned long sink;

static bool running() {
    return std::chrono::steady_clock::now() < deadline;
}

namespace shop {

__attribute__((always_inline)) inline void mix(int rounds) {
    unsigned long x = sink;
    for (int i = 0; i < rounds; i++)
        x = (x ^ (x >> 7)) * 31 + i;
    sink = x;
}

SEPARATE void heavy() {
    mix(60000);
}

SEPARATE void medium() {
    mix(30000);
}

SEPARATE void light() {
    mix(10000);
}

SEPARATE void hot_loop() {
    while (running()) {
        heavy();
        medium();
        light();
    }
    KEEP_FRAME();
}

struct LogFile {
    int fd;
    SEPARATE void Write() {
        sink = posix_fadvise(fd, 0, write(fd, "line\n", 5), POSIX_FADV_DONTNEED);
    }
};

SEPARATE void log_lines() {
    LogFile log{open("log", O_WRONLY | O_CREAT, 0600)};
    while (running()) {
        log.Write();
        usleep(1000);
    }
    KEEP_FRAME();
}

SEPARATE int compare(const void *, const void *) {
    hot_loop();
    return 0;
}

SEPARATE void on_signal(int) {
    hot_loop();
    KEEP_FRAME();
}

} // namespace shop

extern "C" SEPARATE void plugin_entry(long milliseconds) {
    deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    shop::hot_loop();
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(atol(argv[2]));
    puts("ready");
    fflush(stdout);
    if (!strcmp(argv[1], "advise")) {
        shop::log_lines();
    } else if (!strcmp(argv[1], "signal")) {
        signal(SIGUSR1, shop::on_signal);
        raise(SIGUSR1);
    } else if (!strcmp(argv[1], "sort")) {
        int pair[] = {1, 2};
        qsort(pair, 2, sizeof(int), shop::compare);
    } else if (!strcmp(argv[1], "plugin")) {
        ((void (*)(long))dlsym(dlopen(argv[3], RTLD_NOW), "plugin_entry"))(atol(argv[2]));
    } else {
        shop::hot_loop();
    }
    KEEP_FRAME();
    return 0;
}
