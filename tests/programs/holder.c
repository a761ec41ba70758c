// holder FILE MILLISECONDS: holds FILE's write lock for that long, by writing to it from a page
// whose fault it serves late. Prints a line once it has the lock.
#include "late_page.h"
#include <fcntl.h>
#include <pthread.h>

static long milliseconds;

static void *serve_late(void *unused) {
    await_touch();
    puts("holding");
    fflush(stdout);
    usleep(milliseconds * 1000);
    serve_page();
    return unused;
}

__attribute__((noinline)) static int write_slowly(int file) {
    return write(file, page, 1) != 1;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    milliseconds = atol(argv[2]);
    make_late_page();
    pthread_t server;
    pthread_create(&server, 0, serve_late, 0);
    return write_slowly(open(argv[1], O_WRONLY | O_CREAT | O_APPEND, 0644));
}
