// forker COUNT FILE: forks so many children, each of which calls posix_fadvise once and exits.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    int file = open(argv[2], O_RDWR | O_CREAT, 0644);
    for (long left = atol(argv[1]); left > 0; left--) {
        if (fork() == 0)
            _exit(posix_fadvise(file, 0, 0, POSIX_FADV_NORMAL));
        wait(0);
    }
    return 0;
}
