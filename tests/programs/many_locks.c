// many_locks DIRECTORY sleep|try COUNT: fights with itself over the locks of so many files, in
// turn. With `sleep` a thread waits for each file's write lock, and with `try` its flock is
// refused.
#include "late_page.h"
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>

static void *write_from_page(void *file) {
    return write((long)file, page, 1) < 0 ? file : 0;
}

static void *write_plainly(void *file) {
    return write((long)file, "x", 1) < 0 ? file : 0;
}

int main(int argc, char **argv) {
    if (argc != 4 || chdir(argv[1]))
        return 2;
    make_late_page();
    for (int count = atoi(argv[3]); count > 0; count--) {
        char name[16];
        snprintf(name, sizeof(name), "%d", count);
        long files[] = {open(name, O_WRONLY | O_CREAT, 0644), open(name, O_WRONLY)};
        if (!strcmp(argv[2], "try")) {
            flock(files[0], LOCK_EX);
            flock(files[1], LOCK_EX | LOCK_NB);
        } else {
            pthread_t holder, waiter;
            madvise(page, PAGE, MADV_DONTNEED);
            pthread_create(&holder, 0, write_from_page, (void *)files[0]);
            await_touch();
            pthread_create(&waiter, 0, write_plainly, (void *)files[1]);
            usleep(50);
            serve_page();
            pthread_join(holder, 0);
            pthread_join(waiter, 0);
        }
        close(files[0]);
        close(files[1]);
    }
}
