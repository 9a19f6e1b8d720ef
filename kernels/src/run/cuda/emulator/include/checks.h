// The thread sanitizer calls the runner before each load and store. An assembler macro of that instruction's name skips
// the call where the runner would do nothing: for static variables whose bytes are all readable. `%rdi` is the
// address, and a call may change `%rax` and the flags anyway.

#ifdef __x86_64__
__asm__(R"(
.macro parity_unless_readable target, check, suffix
    .ifc \target,\check
        cmpq $_end, %rdi
        jae 8001f
        movq parity_states(%rip), %rax
        cmp\suffix $-1, (%rax,%rdi)
        je 8002f
8001:
    .endif
.endm

.macro call target, rest:vararg
    .ifb \rest
        parity_unless_readable "\target", __tsan_read2, w
        parity_unless_readable "\target", __tsan_read4, l
        parity_unless_readable "\target", __tsan_read8, q
        parity_unless_readable "\target", __tsan_write2, w
        parity_unless_readable "\target", __tsan_write4, l
        parity_unless_readable "\target", __tsan_write8, q
        callq \target
    .else
        callq \target,\rest
    .endif
8002:
.endm
)");
#endif
