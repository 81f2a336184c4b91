/* Runs a library on qemu's MPS2 AN500, a Cortex-M7, with no C library. It writes the outputs to the file "results",
   and then the bytes of stack that it used. "call.h" defines COUNT, `x` and `y`. */

#include "net.h"
#include "call.h"

static _Alignas(64) char state[NET_STATE_SIZE];
static uint32_t stack[8192];

static int semihost(int operation, const void *block) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void start(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR: turns the FPU on */
    __asm__ volatile("dsb; isb");
    for (volatile uint32_t *word = stack; word < stack + 8100; word++) *word = 0xA5A5A5A5;
    net_reset(state);
    int error = net_run(state, x, y, 1) | net_run(state, x + NET_X_SIZE, y + NET_Y_SIZE, COUNT - 1);
    uint32_t used = sizeof stack;
    for (volatile uint32_t *word = stack; *word == 0xA5A5A5A5; word++) used -= 4;
    uintptr_t file = semihost(1, (uintptr_t[]){(uintptr_t) "results", 5, 7}); /* SYS_OPEN, as "wb" */
    semihost(5, (uintptr_t[]){file, (uintptr_t)y, sizeof y});                 /* SYS_WRITE */
    semihost(5, (uintptr_t[]){file, (uintptr_t)&used, sizeof used});
    semihost(0x18, (void *)(error ? 0x20023 : 0x20026)); /* SYS_EXIT */
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack + 8192, start};
