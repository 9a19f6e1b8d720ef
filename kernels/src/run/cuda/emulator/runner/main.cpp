// Reads buffers and launches from standard input, runs them, and writes the buffers back.

// Keeps Bessel's functions and their kin out of `math.h`. They would add a sixth to the time of this build.
#define _GLIBCXX_BITS_SPECFUN_H

#include <cxxabi.h>
#include <elf.h>
#include <fcntl.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "interface.h"

using parity::Word;

static bool used_atomics;
void parity::note_atomic() { used_atomics = true; }

#include "fault.h"
#include "calls.h"
#include "memory.h"
#include "fiber.h"
#include "block.h"
#include "warp.h"
#include "copies.h"
#include "numbers.h"
#include "instructions.h"
#include "matrices.h"

static void read_bytes(void *to, size_t count) {
    if (fread(to, 1, count, stdin) != count) end(EXPLAINED, "the emulator's input ended early");
}

static size_t read_word() {
    size_t word;
    read_bytes(&word, sizeof word);
    return word;
}

static char *read_string() {
    const size_t count = read_word();
    char *const text = (char *)calloc(count + 1, 1);
    read_bytes(text, count);
    return text;
}

static uint3 read_sizes() { return {(unsigned)read_word(), (unsigned)read_word(), (unsigned)read_word()}; }

static void read_buffers() {
    buffer_count = read_word();
    if (buffer_count > MAX_BUFFERS) end(EXPLAINED, "the emulator takes up to %zu buffers", MAX_BUFFERS);
    for (size_t i = 0; i < buffer_count; i++) {
        Buffer &buffer = buffers[i];
        buffer.name = read_string();
        buffer.element = read_word();
        buffer.start = read_word();
        buffer.role = (Role)read_word();
        buffer.bytes = read_word();
        if (buffer.bytes >= WINDOW / 2) end(EXPLAINED, "%s is beyond the emulator's limit of 8 GiB", buffer.name);
        buffer.data = (char *)map((void *)(WINDOWS + i * WINDOW + WINDOW / 2), buffer.bytes);
        read_bytes(buffer.data, buffer.bytes);
        buffer.plain_bytes[false] = buffer.role == IN_PLACE ? 0 : buffer.bytes;
        buffer.plain_bytes[true] = buffer.role == OUTPUT ? buffer.bytes : 0;
        if (buffer.role == IN_PLACE) buffer.is_overwritten = (bool *)map(nullptr, buffer.bytes);
    }
}

// Each is the position of a buffer, or the bytes of a value.
static void read_arguments() {
    const size_t count = read_word();
    kernel_arguments = (void **)calloc(count + 1, sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        const bool is_buffer = read_word();
        kernel_arguments[i] = read_string();
        if (is_buffer) {
            const Buffer &buffer = buffers[*(size_t *)kernel_arguments[i]];
            *(char **)kernel_arguments[i] = buffer.data + buffer.start;
        }
    }
}

static void launch(size_t milliseconds_per_block) {
    kernel_name = read_string();
    kernel = parity::entries[read_word()];
    gridDim = read_sizes();
    blockDim = read_sizes();
    size_dynamic_shared(read_word());
    read_arguments();
    clear_shared();
    const itimerval limit = {{}, {(long)milliseconds_per_block / 1000, (long)milliseconds_per_block % 1000 * 1000}};
    const size_t blocks = (size_t)gridDim.x * gridDim.y * gridDim.z;
    for (size_t i = 0; i < blocks; i++) {
        const size_t block = turn(i, blocks);
        blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y), unsigned(block / gridDim.x / gridDim.y)};
        setitimer(ITIMER_VIRTUAL, &limit, nullptr);
        run_block();
        forget_copies();
    }
}

int main() {
    // What a kernel prints must not mix with the results.
    FILE *const results = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    stacks = (char *)map(nullptr, ALL_STACKS);
    catch_signals();
    find_shared_variables();

    order = (Order)read_word();
    undefined_value = read_word();
    const size_t milliseconds_per_block = read_word();
    read_buffers();
    for (size_t launches = read_word(); launches > 0; launches--) launch(milliseconds_per_block);

    const itimerval never = {};
    setitimer(ITIMER_VIRTUAL, &never, nullptr);
    for (size_t i = 0; i < buffer_count; i++) {
        if (buffers[i].role != INPUT) fwrite(buffers[i].data, 1, buffers[i].bytes, results);
    }
    fprintf(results, "%s\n%s\n%s", used_atomics ? "atomics" : "", undefined_shuffle.text ?: "", read_after_write.text ?: "");
    return fclose(results);
}
