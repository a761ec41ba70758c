// Spins under a process name and a function name that would break a careless report.
#include <sys/prctl.h>

void spin(void) __asm__("</script><img src=x onerror=alert(1)>a;b");

void spin(void) {
    for (volatile unsigned turns = 0;; turns++)
        ;
}

int main(void) {
    prctl(PR_SET_NAME, "a;b\n\033[2J\xff<b>");
    spin();
}
