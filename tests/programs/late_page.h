// A page whose first touch waits until it is served, even a touch by the kernel.
#pragma once
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE ((unsigned long)getpagesize())

static int faults;
static char *page;

static inline void make_late_page(void) {
    faults = syscall(SYS_userfaultfd, 0);
    page = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(unsigned long)page, PAGE}, UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) ||
        ioctl(faults, UFFDIO_REGISTER, &range)) {
        perror("userfaultfd");
        exit(1);
    }
}

static inline void await_touch(void) {
    struct uffd_msg fault;
    if (read(faults, &fault, sizeof(fault)) < 0)
        exit(1);
}

static inline void serve_page(void) {
    ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){.range = {(unsigned long)page, PAGE}});
}
