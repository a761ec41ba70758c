// holder FILE MILLISECONDS: holds FILE's write lock for that long, by writing to it from a page
// whose fault it serves late. Prints a line once it has the lock.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096

static int faults;
static long milliseconds;
static char *page;

static void *serve_late(void *unused) {
    struct uffd_msg fault;
    if (read(faults, &fault, sizeof(fault)) < 0)
        exit(1);
    puts("holding");
    fflush(stdout);
    usleep(milliseconds * 1000);
    ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){.range = {(unsigned long)page, PAGE}});
    return unused;
}

__attribute__((noinline)) static int write_slowly(int file) {
    return write(file, page, 1) != 1;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    milliseconds = atol(argv[2]);
    faults = syscall(SYS_userfaultfd, 0);
    page = mmap(0, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(unsigned long)page, PAGE}, UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) ||
        ioctl(faults, UFFDIO_REGISTER, &range)) {
        perror("userfaultfd");
        return 1;
    }
    pthread_t server;
    pthread_create(&server, 0, serve_late, 0);
    return write_slowly(open(argv[1], O_WRONLY | O_CREAT | O_APPEND, 0644));
}
