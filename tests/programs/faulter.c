// faulter PAGES: touches so many new pages, and prints the page faults that getrusage counted.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define PAGE 4096
#define BATCH 100

__attribute__((noinline)) static void touch_pages(volatile char *memory) {
    for (int page = 0; page < BATCH; page++)
        memory[page * PAGE] = 1;
}

int main(int argc, char **argv) {
    for (long left = argc == 2 ? atol(argv[1]) : 0; left > 0; left -= BATCH) {
        char *memory =
            mmap(0, BATCH * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touch_pages(memory);
        munmap(memory, BATCH * PAGE);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_minflt + usage.ru_majflt);
    return 0;
}
