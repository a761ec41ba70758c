// vforker MILLISECONDS: waits that long, uninterruptibly, for a child that borrows its memory.
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) static int wait_for_child(long milliseconds) {
    if (vfork() == 0) {
        usleep(milliseconds * 1000);
        _exit(0);
    }
    return 0;
}

int main(int argc, char **argv) {
    return argc == 2 ? wait_for_child(atol(argv[1])) : 2;
}
