/* Makes the calls that the file argv[1] lists, from two threads at once, and writes what each got to argv[2].

   "call.h" includes the library's header, and defines ARRAYS, INPUTS, NAMED and RUN. Each call is two counts and, for
   each array, its size in bytes and an input's contents. Its result is what `run` returned, and the outputs.
   On Linux each array and state ends at a page that cannot be touched, since no sanitizer sees into the library. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"

#ifdef __linux__
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static char *room(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), whole = (size + page - 1) / page * page;
    char *start = (char *)mmap(NULL, whole + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + whole, page, PROT_NONE)) abort();
    return (char *)memset(start + whole - size, 0xFF, size);
}
#else
static char *room(size_t size) {
    return (char *)memset((char *)(((uintptr_t)malloc(size + 64) + 63) & ~(uintptr_t)63), 0xFF, size);
}
#endif

static char script[1 << 24];
static size_t script_size;
static struct Results {
    char bytes[1 << 23];
    size_t size;
} results[2];

static size_t take_size(const char **next) {
    uint64_t size;
    memcpy(&size, *next, sizeof size);
    *next += sizeof size;
    return (size_t)size;
}

static void keep(struct Results *kept, const void *bytes, size_t size) {
    memcpy(kept->bytes + kept->size, bytes, size);
    kept->size += size;
}

static void *make_calls(void *kept) {
    void *state = room(NAMED(state_size)());
    for (int round = 0; round < 2; round++) { /* the second shows that a reset forgets the first */
        ((struct Results *)kept)->size = 0;
        NAMED(reset)(state);
        for (const char *next = script; next < script + script_size;) {
            size_t counts[2], sizes[ARRAYS];
            char *arrays[ARRAYS];
            counts[0] = take_size(&next);
            counts[1] = take_size(&next);
            for (int n = 0; n < ARRAYS; n++) {
                arrays[n] = room(sizes[n] = take_size(&next));
                if (n < INPUTS) memcpy(arrays[n], next, sizes[n]), next += sizes[n];
            }
            int32_t error = RUN(state, arrays, counts);
            keep((struct Results *)kept, &error, sizeof error);
            for (int n = INPUTS; n < ARRAYS; n++) keep((struct Results *)kept, arrays[n], sizes[n]);
        }
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 3 || NAMED(state_size)() != STATE_SIZE) return 1;
    FILE *file = fopen(arguments[1], "rb");
    script_size = fread(script, 1, sizeof script, file);
    fclose(file);
#ifdef __linux__
    pthread_t other;
    pthread_create(&other, NULL, make_calls, &results[1]);
    make_calls(&results[0]);
    pthread_join(other, NULL);
#else
    for (int n = 0; n < 2; n++) make_calls(&results[n]);
#endif
    if (results[0].size != results[1].size || memcmp(results[0].bytes, results[1].bytes, results[0].size)) return 2;
    file = fopen(arguments[2], "wb");
    fwrite(results[0].bytes, 1, results[0].size, file);
    return fclose(file);
}
