/* Counts a process's calls of glibc's allocator.
 *
 * Preload it, and name in ALLOCATIONS a file of eight zero bytes. The count appears there.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static _Atomic uint64_t before_main, *calls = &before_main;

__attribute__((constructor)) static void share_the_count(void) {
    const char *path = getenv("ALLOCATIONS");
    int file = path ? open(path, O_RDWR) : -1;
    void *shared = mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) abort();
    close(file);
    calls = shared;
}

void *malloc(size_t size) {
    ++*calls;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    ++*calls;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    ++*calls;
    return __libc_realloc(old, size);
}

int posix_memalign(void **out, size_t alignment, size_t size) {
    ++*calls;
    *out = __libc_memalign(alignment, size);
    return *out ? 0 : ENOMEM;
}
