// lookups DIRECTORY COUNT NAMES: looks up COUNT names of one component each, out of NAMES distinct
// ones. With NAMES of 0 they are all one file that exists; otherwise none exists.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

__attribute__((noinline)) static int look_for(int directory, const char *name) {
    struct stat found;
    return fstatat(directory, name, &found, AT_SYMLINK_NOFOLLOW) == 0;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    mkdir(argv[1], 0755);
    int directory = open(argv[1], O_RDONLY | O_DIRECTORY);
    long count = atol(argv[2]), names = atol(argv[3]);
    char name[32] = "present";
    openat(directory, name, O_WRONLY | O_CREAT, 0644);
    for (long round = 0; round < count; round++) {
        if (names)
            snprintf(name, sizeof(name), "absent-%ld", round % names);
        if (look_for(directory, name) == (names != 0))
            return 1;
    }
    return 0;
}
