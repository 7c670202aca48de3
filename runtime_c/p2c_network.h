/* Convolutional networks in integer arithmetic, for the models that plant2c generates.
 *
 * The source that includes this first defines P2C_NETWORK_BITS, as 16 or 32, and P2C_COMPLEX_TAPS, the most
 * weights in a complex filter. Activations lie by position and then by channel, and weights by filter, place and
 * channel. A complex number is its real and its imaginary part.
 * Nothing here checks for overflow: plant2c has proved that its models cause none.
 */
#ifndef P2C_NETWORK_H
#define P2C_NETWORK_H

#include "p2c_fixed.h"

#define P2C_NETWORK_VERSION 2

#if P2C_NETWORK_BITS == 16
typedef int16_t p2c_word_t;
typedef int32_t p2c_total_t;
#else
typedef int32_t p2c_word_t;
typedef int64_t p2c_total_t;
#endif

/* On Arm, the two parts of a 16-bit complex number are loaded as one word. */
#if P2C_GNU && (P2C_NETWORK_BITS == 16) && defined(__thumb__) && !defined(__ARM_BIG_ENDIAN)
#define P2C_PAIRS 1
#define P2C_ALIGNED __attribute__((aligned(4)))
#else
#define P2C_PAIRS 0
#define P2C_ALIGNED
#endif

#if P2C_PAIRS && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__ARM_FEATURE_UNALIGNED)
#define P2C_DUAL_MULTIPLY 1
#else
#define P2C_DUAL_MULTIPLY 0
#endif

#if P2C_PAIRS && ((__GNUC__ >= 8) || defined(__clang__)) && !defined(__OPTIMIZE_SIZE__)
#define P2C_BY_FOURS _Pragma("GCC unroll 4")
#define P2C_BY_DOZENS _Pragma("GCC unroll 24")
#else
#define P2C_BY_FOURS
#define P2C_BY_DOZENS
#endif

/* All in words. A complex filter makes two of the `sums` at each position. */
typedef struct {
    size_t positions;
    size_t width;
    size_t taps;
    size_t sums;
    unsigned shift;
} p2c_shape_t;

P2C_INLINE p2c_word_t p2c_rectify(p2c_total_t sum, unsigned shift)
{
#if P2C_DUAL_MULTIPLY && ((__GNUC__ >= 10) || defined(__clang__))
    return (p2c_word_t)__builtin_arm_usat(sum >> shift, 15); /* only the lower limit is ever met */
#else
    return (p2c_word_t)((sum < 0) ? 0 : (sum >> shift));
#endif
}

P2C_INLINE p2c_total_t p2c_dot(p2c_total_t bias, const P2C_ROM p2c_word_t *weights, const p2c_word_t *x, size_t taps)
{
    p2c_total_t sum = bias;
    size_t i = 0u;
#if P2C_DUAL_MULTIPLY
    P2C_BY_DOZENS
    for (; (i + 1u) < taps; i += 2u) {
        uint32_t weight_pair;
        uint32_t pair;
        __builtin_memcpy(&weight_pair, &weights[i], 4u);
        __builtin_memcpy(&pair, &x[i], 4u);
        __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(weight_pair), "r"(pair));
    }
#endif
    P2C_BY_FOURS
    for (; i < taps; i++) {
        sum += (p2c_total_t)weights[i] * x[i];
    }
    return sum;
}

P2C_INLINE void p2c_dense(const P2C_ROM p2c_word_t *weights, const P2C_ROM p2c_total_t *biases, const p2c_shape_t *shape,
                          const p2c_word_t *in, int32_t *out)
{
    for (size_t f = 0u; f < shape->sums; f++) {
        out[f] = (int32_t)(p2c_dot(biases[f], &weights[f * shape->taps], in, shape->taps) >> shape->shift);
    }
}

P2C_INLINE void p2c_convolve(const P2C_ROM p2c_word_t *weights, const P2C_ROM p2c_total_t *biases, const p2c_shape_t *shape,
                             const p2c_word_t *in, p2c_word_t *out)
{
    for (size_t f = 0u; f < shape->sums; f++) {
        for (size_t p = 0u; p < shape->positions; p++) {
            const p2c_total_t sum = p2c_dot(biases[f], &weights[f * shape->taps], &in[p * shape->width], shape->taps);
            out[(p * shape->sums) + f] = p2c_rectify(sum, shape->shift);
        }
    }
}

/* One complex filter, at every position. */
P2C_INLINE void p2c_filter_plainly(const P2C_ROM p2c_word_t *weights, const P2C_ROM p2c_total_t *bias, const p2c_shape_t *shape,
                                   const p2c_word_t *in, p2c_word_t *out)
{
    for (size_t p = 0u; p < shape->positions; p++) {
        const p2c_word_t *x = &in[p * shape->width];
        p2c_total_t real = bias[0];
        p2c_total_t imaginary = bias[1];
        for (size_t i = 0u; i < shape->taps; i += 2u) {
            real += ((p2c_total_t)weights[i] * x[i]) - ((p2c_total_t)weights[i + 1u] * x[i + 1u]);
            imaginary += ((p2c_total_t)weights[i] * x[i + 1u]) + ((p2c_total_t)weights[i + 1u] * x[i]);
        }
        out[p * shape->sums] = p2c_rectify(real, shape->shift);
        out[(p * shape->sums) + 1u] = p2c_rectify(imaginary, shape->shift);
    }
}

#if P2C_DUAL_MULTIPLY

/* Two dual multiplications make one complex product. Two positions share each load of two weights. */
P2C_INLINE void p2c_filter(const int16_t *weights, const int32_t *bias, const p2c_shape_t *shape, const int16_t *in, int16_t *out)
{
    for (size_t p = 0u; p < shape->positions; p += 2u) {
        const size_t next = (((shape->positions % 2u) == 0u) || ((p + 1u) < shape->positions)) ? (p + 1u) : p;
        const int16_t *w = weights;
        const int16_t *x0 = &in[p * shape->width];
        const int16_t *x1 = &in[next * shape->width];
        int32_t re0 = bias[0];
        int32_t im0 = bias[1];
        int32_t re1 = bias[0];
        int32_t im1 = bias[1];
        uint32_t wa;
        uint32_t wb;
        uint32_t xa;
        uint32_t xb;
        P2C_BY_DOZENS
        for (size_t i = 0u; i < (shape->taps / 4u); i++) {
            __asm__ volatile("ldrd %[wa], %[wb], [%[w]], #8\n\t"
                             "ldrd %[xa], %[xb], [%[x0]], #8\n\t"
                             "smlsd %[re0], %[wa], %[xa], %[re0]\n\tsmladx %[im0], %[wa], %[xa], %[im0]\n\t"
                             "smlsd %[re0], %[wb], %[xb], %[re0]\n\tsmladx %[im0], %[wb], %[xb], %[im0]\n\t"
                             "ldrd %[xa], %[xb], [%[x1]], #8\n\t"
                             "smlsd %[re1], %[wa], %[xa], %[re1]\n\tsmladx %[im1], %[wa], %[xa], %[im1]\n\t"
                             "smlsd %[re1], %[wb], %[xb], %[re1]\n\tsmladx %[im1], %[wb], %[xb], %[im1]"
                             : [re0] "+r"(re0), [im0] "+r"(im0), [re1] "+r"(re1), [im1] "+r"(im1), [w] "+r"(w),
                               [x0] "+r"(x0), [x1] "+r"(x1), [wa] "=&r"(wa), [wb] "=&r"(wb), [xa] "=&r"(xa), [xb] "=&r"(xb)
                             :
                             : "memory");
        }
        if ((shape->taps % 4u) != 0u) {
            __asm__ volatile("ldr %[wa], [%[w]]\n\tldr %[xa], [%[x0]]\n\tldr %[xb], [%[x1]]\n\t"
                             "smlsd %[re0], %[wa], %[xa], %[re0]\n\tsmladx %[im0], %[wa], %[xa], %[im0]\n\t"
                             "smlsd %[re1], %[wa], %[xb], %[re1]\n\tsmladx %[im1], %[wa], %[xb], %[im1]"
                             : [re0] "+r"(re0), [im0] "+r"(im0), [re1] "+r"(re1), [im1] "+r"(im1), [wa] "=&r"(wa),
                               [xa] "=&r"(xa), [xb] "=&r"(xb)
                             : [w] "r"(w), [x0] "r"(x0), [x1] "r"(x1)
                             : "memory");
        }
        out[p * shape->sums] = p2c_rectify(re0, shape->shift);
        out[(p * shape->sums) + 1u] = p2c_rectify(im0, shape->shift);
        out[next * shape->sums] = p2c_rectify(re1, shape->shift);
        out[(next * shape->sums) + 1u] = p2c_rectify(im1, shape->shift);
    }
}

#elif P2C_PAIRS && !defined(__thumb2__) && (P2C_COMPLEX_TAPS > 0) && (P2C_COMPLEX_TAPS <= 96) && defined(__OPTIMIZE__) \
    && !defined(__OPTIMIZE_SIZE__)

/* (c + di)(a + bi) from three products: c(a + b), less (c + d)b, and plus (d - c)a. Those three factors are spread
 * out on the stack once for each filter. The sums may wrap on the way, as unsigned numbers do, and still end exact. */
P2C_INLINE void p2c_filter(const int16_t *weights, const int32_t *bias, const p2c_shape_t *shape, const int16_t *in, int16_t *out)
{
    int32_t spread[P2C_COMPLEX_TAPS][3];
    P2C_BY_FOURS
    for (size_t i = 0u; i < (shape->taps / 2u); i++) {
        const int32_t c = weights[2u * i];
        const int32_t d = weights[(2u * i) + 1u];
        spread[i][0] = d - c;
        spread[i][1] = -(c + d);
        spread[i][2] = c;
    }
    for (size_t p = 0u; p < shape->positions; p++) {
        const int16_t *x = &in[p * shape->width];
        const int32_t *factors = spread[0];
        uint32_t shared = 0u;
        uint32_t real = (uint32_t)bias[0];
        uint32_t imaginary = (uint32_t)bias[1];
        P2C_BY_DOZENS
        for (size_t i = 0u; i < (shape->taps / 2u); i++) {
            __asm__ volatile(".syntax unified\n\t"
                             "ldmia %[x]!, {r2}\n\tldmia %[factors]!, {r4, r5, r6}\n\t"
                             "asrs r3, r2, #16\n\tsxth r2, r2\n\t"
                             "muls r4, r2, r4\n\tadd %[imaginary], r4\n\t"
                             "muls r5, r3, r5\n\tadd %[real], r5\n\t"
                             "adds r2, r2, r3\n\tmuls r6, r2, r6\n\tadd %[shared], r6"
                             : [x] "+l"(x), [factors] "+l"(factors), [real] "+h"(real), [imaginary] "+h"(imaginary),
                               [shared] "+h"(shared)
                             :
                             : "r2", "r3", "r4", "r5", "r6", "cc", "memory");
        }
        out[p * shape->sums] = p2c_rectify((int32_t)(real + shared), shape->shift);
        out[(p * shape->sums) + 1u] = p2c_rectify((int32_t)(imaginary + shared), shape->shift);
    }
}

#else
#define p2c_filter p2c_filter_plainly
#endif

P2C_INLINE void p2c_convolve_complex(const P2C_ROM p2c_word_t *weights, const P2C_ROM p2c_total_t *biases, const p2c_shape_t *shape,
                                     const p2c_word_t *in, p2c_word_t *out)
{
    for (size_t f = 0u; f < shape->sums; f += 2u) {
        p2c_filter(&weights[(f / 2u) * shape->taps], &biases[f], shape, in, &out[f]);
    }
}

/* Keep the larger of each two positions, in place, comparing `group` words as one magnitude. A tie keeps the
 * earlier. No word is negative. */
P2C_INLINE void p2c_pool(p2c_word_t *words, size_t positions, size_t width, size_t group)
{
    for (size_t p = 0u; p < positions; p += 2u) {
        P2C_BY_DOZENS
        for (size_t i = 0u; i < width; i += group) {
            const p2c_word_t *early = &words[(p * width) + i];
            const p2c_word_t *late = ((p + 1u) < positions) ? &early[width] : early;
            p2c_word_t *kept = &words[((p / 2u) * width) + i];
            if (group == 1u) {
                kept[0] = (late[0] > early[0]) ? late[0] : early[0];
            } else {
                const p2c_total_t early_square = ((p2c_total_t)early[0] * early[0]) + ((p2c_total_t)early[1] * early[1]);
                const p2c_total_t late_square = ((p2c_total_t)late[0] * late[0]) + ((p2c_total_t)late[1] * late[1]);
                const p2c_word_t *larger = (late_square > early_square) ? late : early;
                kept[0] = larger[0];
                kept[1] = larger[1];
            }
        }
    }
}

P2C_INLINE void p2c_pad(p2c_word_t *words, size_t count)
{
    for (size_t i = 0u; i < count; i++) {
        words[i] = 0;
    }
}

#endif
