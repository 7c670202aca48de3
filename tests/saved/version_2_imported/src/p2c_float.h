/* Single-precision arithmetic that gives the same bits on every core. */
#ifndef P2C_FLOAT_H
#define P2C_FLOAT_H

#include <float.h>
#include <stdbool.h>

#include "p2c_base.h"

#define P2C_FLOAT_VERSION 2

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \
    || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math and its parts: they change the bits, and drop the checks for NaN. Keil's armclang needs -ffp-mode=full."
#endif
#if (FLT_MANT_DIG != 24) || ((FLT_EVAL_METHOD != 0) && (FLT_EVAL_METHOD != 16))
#error "This file needs float arithmetic that is done in IEEE single precision."
#endif

/* Clang defines none of those macros for -funsafe-math-optimizations, so its reordering is switched off instead. */
#if defined(__clang__) && (__clang_major__ >= 13)
#pragma clang fp reassociate(off)
#endif

#if defined(__SSE_MATH__)
#define P2C_FLOAT_REGISTER "+x"
#elif defined(__aarch64__)
#define P2C_FLOAT_REGISTER "+w"
#elif defined(__ARM_FP)
#define P2C_FLOAT_REGISTER "+t"
#elif defined(__riscv_flen)
#define P2C_FLOAT_REGISTER "+f"
#else
#define P2C_FLOAT_REGISTER "+r"
#endif

/* The barrier keeps a compiler from fusing the product into a later addition, whatever its options. */
static inline float p2c_multiply(float a, float b)
{
#if P2C_GNU
    float product = a * b;
    __asm__("" : P2C_FLOAT_REGISTER(product));
#else
    volatile float product = a * b;
#endif
    return product;
}

/* The barriers keep it from multiplying by a reciprocal instead, and from merging two divisions. */
static inline float p2c_ratio(float a, float b)
{
#if P2C_GNU
    float divisor = b;
    __asm__ volatile("" : P2C_FLOAT_REGISTER(divisor));
    float ratio = a / divisor;
    __asm__("" : P2C_FLOAT_REGISTER(ratio));
#else
    const volatile float divisor = b;
    volatile float ratio = a / divisor;
#endif
    return ratio;
}

/* Neither NaN nor infinite. It looks at the bits, since some compilers assume by default that there is no NaN. */
static inline bool p2c_is_number(float value)
{
    union {
        float real;
        uint32_t bits;
    } number;
    /* cppcheck-suppress unreadVariable */
    number.real = value;
    return (number.bits & UINT32_C(0x7F800000)) != UINT32_C(0x7F800000);
}

/* exp(-x) for x >= 0, to two parts in a million. */
static inline float p2c_exp_negative(float x)
{
    static const P2C_ROM float polynomial[5] = {0.00967603177f, 0.0555035695f, 0.240221068f, 0.693147182f, 1.0f};
    float result = 0.0f;
    if (x < 20.0f) {
        const float t = p2c_multiply(1.44269502f, x);
        const uint32_t halvings = (uint32_t)(t + 0.5f);
        const float rest = (float)halvings - t;
        result = 0.00133908633f;
        for (size_t i = 0u; i < 5u; i++) {
            result = p2c_multiply(result, rest) + polynomial[i];
        }
        result /= (float)(UINT32_C(1) << halvings);
    }
    return result;
}

#endif
