// usage: churner PARENT_CGROUP
// Makes cgroups, leaves a page of tmpfs charged to each, and removes them. It prints a line after
// 600, and goes on slowly.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int pages = memfd_create("pages", 0);
    if (count != 2 || chdir(arguments[1]))
        return 2;
    for (long made = 1; !mkdir("job", 0755); made++) {
        struct clone_args job = {
            .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = open("job", O_RDONLY)};
        if (!syscall(SYS_clone3, &job, sizeof(job)))
            _exit(pwrite(pages, "x", 1, made << 12) != 1);
        wait(0);
        close(job.cgroup);
        while (rmdir("job"))
            usleep(1000);
        if (made == 600 && puts("ready"))
            fflush(stdout);
        if (made >= 600)
            usleep(200000);
    }
    return 1;
}
