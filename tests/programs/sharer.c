// Takes a mutex in a shared file, keeps it for so many microseconds, and prints a line. With
// "condition", it waits on a condition variable there instead, which every holder signals.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct shared {
    pthread_mutex_t mutex, quick;
    pthread_cond_t done;
};

int main(int count, char **arguments) {
    int file = open(arguments[1], O_RDWR | O_CREAT, 0600);
    if (count != 3 || ftruncate(file, sizeof(struct shared)))
        return perror("sharer"), 1;
    struct shared *it = mmap(0, sizeof(*it), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (!strcmp(arguments[2], "make")) {
        pthread_mutexattr_t robust;
        pthread_condattr_t public;
        pthread_mutexattr_init(&robust);
        pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
        pthread_condattr_init(&public);
        pthread_condattr_setpshared(&public, PTHREAD_PROCESS_SHARED);
        return pthread_mutex_init(&it->mutex, &robust) || pthread_mutex_init(&it->quick, &robust) ||
               pthread_cond_init(&it->done, &public);
    }
    setlinebuf(stdout);
    while (!strcmp(arguments[2], "condition")) {
        pthread_mutex_lock(&it->quick);
        pthread_cond_wait(&it->done, &it->quick);
        pthread_mutex_unlock(&it->quick);
    }
    for (int held = atoi(arguments[2]);; usleep(300), puts("")) {
        if (pthread_mutex_lock(&it->mutex))
            pthread_mutex_consistent(&it->mutex);
        if (held)
            usleep(held);
        pthread_mutex_unlock(&it->mutex);
        if (held)
            pthread_cond_signal(&it->done);
    }
}
