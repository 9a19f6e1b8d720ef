// A GPU's cast of a float to an integer saturates, and Arm's does too. x86 gives the lowest integer for all that is out
// of range, so its instructions are replaced by assembler macros of their names. They leave the flags alone, and work
// in two registers that the compiler is told not to use.
//
// NaN becomes 0 from a float to 32 bits, and the lowest integer otherwise, as the PTX manual says.

#ifdef __x86_64__
__asm__(R"(
.pushsection .rodata
.balign 8
.Lparity_largest_int: .double 2147483647
.Lparity_beyond_long: .double 9223372036854775808
.popsection

.macro parity_to_int to
    movsd .Lparity_largest_int(%rip), %xmm14
    minsd %xmm15, %xmm14
    cvttsd2si %xmm14, \to
.endm

.macro parity_to_long to
    cvttsd2si %xmm15, \to
    movsd .Lparity_beyond_long(%rip), %xmm14
    cmplesd %xmm15, %xmm14
    movq \to, %xmm15
    pxor %xmm14, %xmm15
    movq %xmm15, \to
.endm

.macro parity_ssl to, from:vararg
    cvtss2sd \from, %xmm15
    movapd %xmm15, %xmm14
    cmpordsd %xmm14, %xmm14
    andpd %xmm14, %xmm15
    parity_to_int \to
.endm

.macro parity_ssq to, from:vararg
    cvtss2sd \from, %xmm15
    parity_to_long \to
.endm

.macro parity_sdl to, from:vararg
    movsd \from, %xmm15
    parity_to_int \to
.endm

.macro parity_sdq to, from:vararg
    movsd \from, %xmm15
    parity_to_long \to
.endm

# An address with an index has commas, and so arrives in up to three parts.
.macro parity_cast kind, a, b, c, d
    .ifb \c
        \kind \b, \a
    .else
        .ifb \d
            \kind \c, \a,\b
        .else
            \kind \d, \a,\b,\c
        .endif
    .endif
.endm

.macro parity_replace name, kind
.macro \name operands:vararg
    parity_cast \kind, \operands
.endm
.macro v\name operands:vararg
    parity_cast \kind, \operands
.endm
.endm

parity_replace cvttss2sil, parity_ssl
parity_replace cvttss2siq, parity_ssq
parity_replace cvttsd2sil, parity_sdl
parity_replace cvttsd2siq, parity_sdq
)");
#endif
