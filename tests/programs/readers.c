// readers FILE STUCK BRIEF: threads that take FILE's lock for reading, on ext4 or XFS. STUCK is 1
// for one that keeps it until killed, and BRIEF how many let go at once. Prints a line once all
// have asked.
#define _GNU_SOURCE
#include "late_page.h"
#include <fcntl.h>
#include <pthread.h>

static const char *path;

static void *read_for_ever(void *unused) {
    return pread(open(path, O_RDONLY | O_DIRECT), page, PAGE, 0) < 0 ? unused : 0;
}

static void *read_briefly(void *unused) {
    lseek(open(path, O_RDONLY), 0, SEEK_HOLE);
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    path = argv[1];
    make_late_page();
    pthread_t thread;
    if (atoi(argv[2]))
        pthread_create(&thread, 0, read_for_ever, 0);
    usleep(50000);
    for (int count = atoi(argv[3]); count > 0; count--)
        pthread_create(&thread, 0, read_briefly, 0);
    usleep(50000);
    puts("asked");
    fflush(stdout);
    pause();
}
