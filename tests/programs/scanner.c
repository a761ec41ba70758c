// An on-access scanner that takes 2 ms to allow each open of one file.
#include <fcntl.h>
#include <stdio.h>
#include <sys/fanotify.h>
#include <unistd.h>

__attribute__((noinline)) static int allow(int group, int file) {
    usleep(2000);
    struct fanotify_response response = {file, FAN_ALLOW};
    return write(group, &response, sizeof(response)) < 0 || close(file);
}

int main(int count, char **arguments) {
    int group = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
    if (count != 2 || fanotify_mark(group, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, arguments[1]))
        return perror("scanner"), 1;
    struct fanotify_event_metadata event;
    while (read(group, &event, sizeof(event)) > 0 && !allow(group, event.fd)) {
    }
    return 1;
}
