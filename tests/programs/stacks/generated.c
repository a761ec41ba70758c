// Spins in code that it has just written, as a run-time compiler does.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void) {
#ifdef __aarch64__
    const unsigned char spin[] = {0x00, 0x00, 0x00, 0x14};
#else
    const unsigned char spin[] = {0xeb, 0xfe};
#endif
    char *code = mmap((void *)0x70000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(code, spin, sizeof spin);
    __builtin___clear_cache(code, code + sizeof spin);
    puts("ready");
    fflush(stdout);
    ((void (*)(void))code)();
}
