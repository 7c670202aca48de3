/* What a Windows library needs of MinGW's runtime, which is not linked. See desktops.py. */
#include <math.h>

int DllMainCRTStartup(void *module, unsigned long reason, void *reserved)
{
    (void)module;
    (void)reason;
    (void)reserved;
    return 1;
}

/* Windows grows a stack only a page at a time. So a function whose frame is larger than a page calls this
 * first, with the frame's size in rax, to touch each page in turn. It must keep every register. */
__asm__(".text\n"
        ".globl ___chkstk_ms\n"
        "___chkstk_ms:\n"
        "    push %rax\n"
        "    push %rcx\n"
        "    lea 24(%rsp), %rcx\n" /* the caller's stack pointer */
        "1:  cmp $4096, %rax\n"
        "    jb 2f\n"
        "    sub $4096, %rcx\n"
        "    sub $4096, %rax\n"
        "    testb $0, (%rcx)\n"
        "    jmp 1b\n"
        "2:  sub %rax, %rcx\n"
        "    testb $0, (%rcx)\n"
        "    pop %rcx\n"
        "    pop %rax\n"
        "    ret\n");

/* The macros of MinGW's math.h call these in unoptimised code. */
#define CLASSIFY(x) __builtin_fpclassify(FP_NAN, FP_INFINITE, FP_NORMAL, FP_SUBNORMAL, FP_ZERO, (x))
int __fpclassify(double x) { return CLASSIFY(x); }
int __fpclassifyf(float x) { return CLASSIFY(x); }
int __isnan(double x) { return __builtin_isnan(x); }
int __isnanf(float x) { return __builtin_isnan(x); }
int __signbit(double x) { return __builtin_signbit(x); }
int __signbitf(float x) { return __builtin_signbit(x); }
