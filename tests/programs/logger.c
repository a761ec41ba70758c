// logger FILE CALLS BYTES: writes BYTES and then calls posix_fadvise, exactly CALLS times.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) static int drop_log_memory(int file, off_t length) {
    return posix_fadvise(file, 0, length, POSIX_FADV_DONTNEED) != 0;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    int file = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0644);
    long calls = atol(argv[2]), bytes = atol(argv[3]);
    char *text = calloc(1, bytes);
    for (long call = 1; call <= calls; call++)
        if (write(file, text, bytes) != bytes || drop_log_memory(file, call * bytes))
            return 1;
    return 0;
}
