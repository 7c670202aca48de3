/* The numbers of the controller, whose sizes are defined first, and their conversion from and to words.
 *
 * A real has 20 fraction bits, or is a float. Every sum of products is accumulated exactly and then saturated at 256,
 * so that a few such can be added without overflow.
 */
#ifndef P2C_REAL_H
#define P2C_REAL_H

#include "p2c_fixed.h"
#if P2C_FLOAT
#include "p2c_float.h"
#endif

#define P2C_REAL_VERSION 2

/* Where a product is one instruction, calls and loops around it would cost more than it does. */
#if P2C_SHORT_MULTIPLY
#define P2C_ARITHMETIC P2C_SHARED
#define P2C_UNROLLED P2C_ROLLED
#elif P2C_GNU && ((__GNUC__ >= 8) || defined(__clang__)) && !defined(__OPTIMIZE_SIZE__)
#define P2C_ARITHMETIC P2C_INLINE
#define P2C_UNROLLED _Pragma("GCC unroll 16")
#else
#define P2C_ARITHMETIC P2C_INLINE
#define P2C_UNROLLED
#endif

/* Times the mantissa, over 2 to the power of the shift. */
typedef struct {
    int32_t mantissa;
    uint_least8_t shift;
} p2c_scale_t;

P2C_INLINE int32_t p2c_clamp_word(int64_t x, int32_t low, int32_t high)
{
    return (x < low) ? low : ((x > high) ? high : (int32_t)x);
}

static int32_t p2c_saturate_word(int64_t x)
{
    return p2c_clamp_word(x, -INT32_MAX, INT32_MAX);
}

static int64_t p2c_scaled(int32_t x, const P2C_ROM p2c_scale_t *scale)
{
    return (((int64_t)x * scale->mantissa) + ((INT64_C(1) << scale->shift) >> 1)) >> scale->shift;
}

P2C_INLINE p2c_real_t p2c_clamp(p2c_real_t x, p2c_real_t low, p2c_real_t high)
{
    return (x < low) ? low : ((x > high) ? high : x);
}

#if P2C_FLOAT

#define P2C_ONE 1.0f

static p2c_real_t p2c_from_fixed(int32_t x)
{
    return p2c_multiply((float)x, 9.5367431640625e-7f);
}

static int32_t p2c_to_fixed(p2c_real_t x)
{
    return (int32_t)p2c_multiply(x, 1048576.0f);
}

P2C_INLINE p2c_real_t p2c_dot(const p2c_real_t *a, size_t stride, const p2c_real_t *b, size_t count)
{
    float sum = 0.0f;
    P2C_UNROLLED
    for (size_t i = 0u; i < count; i++) {
        sum += p2c_multiply(a[i * stride], b[i]);
    }
    return p2c_clamp(sum, -256.0f, 256.0f);
}

#define p2c_slope_dot p2c_dot

P2C_INLINE p2c_real_t p2c_real_mul(p2c_real_t a, p2c_real_t b)
{
    return p2c_clamp(p2c_multiply(a, b), -256.0f, 256.0f);
}

P2C_INLINE p2c_real_t p2c_five_eighths(p2c_real_t x)
{
    return p2c_multiply(0.625f, x);
}

static p2c_real_t p2c_reciprocal(p2c_real_t x)
{
    return p2c_ratio(1.0f, x);
}

#else

#define P2C_ONE INT32_C(0x100000)

P2C_INLINE p2c_real_t p2c_from_fixed(int32_t x)
{
    return x;
}

P2C_INLINE int32_t p2c_to_fixed(p2c_real_t x)
{
    return x;
}

/* A sum of products, with its rounding already added, as a real. */
P2C_INLINE p2c_real_t p2c_real_of_sum(int64_t sum)
{
    const int32_t top = (int32_t)(sum >> 32);
    return ((top >= -0x10000) && (top < 0x10000)) ? (int32_t)(sum >> 20) : ((top < 0) ? (-256 * P2C_ONE) : (256 * P2C_ONE));
}

P2C_INLINE p2c_real_t p2c_five_eighths(p2c_real_t x)
{
    return (x >> 1) + (x >> 3);
}

P2C_ARITHMETIC p2c_real_t p2c_real_mul(p2c_real_t a, p2c_real_t b)
{
    return p2c_real_of_sum(p2c_product(a, b) + 0x80000);
}

P2C_ARITHMETIC p2c_real_t p2c_dot(const p2c_real_t *a, size_t stride, const p2c_real_t *b, size_t count)
{
    int64_t sum = 0x80000;
    P2C_UNROLLED
    for (size_t i = 0u; i < count; i++) {
        sum += p2c_product(a[i * stride], b[i]);
    }
    return p2c_real_of_sum(sum);
}

#if P2C_SHORT_MULTIPLY && (P2C_ROWS <= 28u) && (P2C_UNKNOWNS <= 28u)

/* The same bits, for slopes within 8 and values within 64. Split at bit 13, 28 such products add up in 32 bits. */
P2C_SHARED p2c_real_t p2c_slope_dot(const p2c_real_t *slopes, size_t stride, const p2c_real_t *values, size_t count)
{
    int32_t high = 0;
    int32_t middle = 0;
    uint32_t wrapped = 0x80000u;
    size_t at = 0u;
    P2C_ROLLED
    for (const p2c_real_t *value = values; value != &values[count]; value++) {
        const int32_t slope = slopes[at];
        const int32_t value_top = *value >> 13;
        wrapped += (uint32_t)slope * (uint32_t)*value;
        high += (slope >> 13) * value_top;
        middle += ((int32_t)((uint32_t)slope & 0x1FFFu) * value_top) + ((slope >> 13) * (int32_t)((uint32_t)*value & 0x1FFFu));
        at += stride;
    }
    const int64_t rough = ((int64_t)high * 0x4000000) + ((int64_t)middle * 0x2000);
    return p2c_real_of_sum(rough + (int64_t)(uint32_t)(wrapped - (uint32_t)rough));
}

#else
#define p2c_slope_dot p2c_dot
#endif

/* Rounded down, for x of 1/256 or more. */
static p2c_real_t p2c_reciprocal(p2c_real_t x)
{
    int32_t left = 0x800;
    int32_t quotient = 0;
    for (unsigned bit = 0u; bit < 29u; bit++) {
        left *= 2;
        quotient *= 2;
        if (left >= x) {
            left -= x;
            quotient++;
        }
    }
    return quotient;
}

#endif

P2C_INLINE p2c_real_t p2c_saturate(p2c_real_t x, int16_t bound)
{
    return p2c_clamp(x, (p2c_real_t)-bound * P2C_ONE, (p2c_real_t)bound * P2C_ONE);
}

/* word - from, as a real. */
static p2c_real_t p2c_real_of_words(int32_t word, int32_t from, const P2C_ROM p2c_scale_t *scale)
{
    return p2c_from_fixed(p2c_clamp_word(p2c_scaled(p2c_saturate_word((int64_t)word - from), scale), -0x2000000, 0x2000000));
}

/* from + real, as a word. */
static int32_t p2c_add_to_word(int32_t from, p2c_real_t real, const P2C_ROM p2c_scale_t *scale)
{
    return p2c_saturate_word(from + p2c_scaled(p2c_to_fixed(real), scale));
}

#endif
