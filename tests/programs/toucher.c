// usage: toucher MEBIBYTES idle|touch
// Takes that much memory and prints a line. Then it idles, or goes over its pages without end.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline)) static void touch_heap(volatile char *heap, long bytes) {
    for (long at = 0; at < bytes; at += 4096)
        heap[at]++;
}

int main(int count, char **arguments) {
    long bytes = atol(arguments[1]) << 20;
    char *heap = malloc(bytes);
    touch_heap(heap, bytes);
    puts("ready");
    fflush(stdout);
    for (;;) {
        usleep(strcmp(arguments[2], "idle") ? 20000 : 999999);
        if (!strcmp(arguments[2], "touch"))
            touch_heap(heap, bytes);
    }
}
