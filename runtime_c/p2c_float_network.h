/* Matrix products and convolutional networks in float32, for the models that plant2c generates.
 *
 * Activations lie by position and then by channel, and weights by filter, place and channel. A complex number
 * is its real and its imaginary part. Each sum begins with its bias, and takes its taps in order.
 */
#ifndef P2C_FLOAT_NETWORK_H
#define P2C_FLOAT_NETWORK_H

#include "p2c_float_model.h"

#define P2C_FLOAT_NETWORK_VERSION 1

#if P2C_GNU && ((__GNUC__ >= 8) || defined(__clang__)) && !defined(__OPTIMIZE_SIZE__) && defined(__ARM_FP)
#define P2C_UNROLLED _Pragma("GCC unroll 8") /* without an FPU a product is a call, and this gains nothing */
#else
#define P2C_UNROLLED
#endif

/* Sizes count floats. */
typedef struct {
    size_t positions; /* at which the filters are applied */
    size_t width;     /* of the input at one position */
    size_t taps;      /* that one sum reads */
    size_t sums;      /* at each position; a complex filter makes two */
} p2c_layer_t;

P2C_INLINE float p2c_float_dot(float bias, const P2C_ROM float *weights, const float *x, size_t taps)
{
    float sum = bias;
    P2C_UNROLLED
    for (size_t i = 0u; i < taps; i++) {
        sum = p2c_add_product(sum, weights[i], x[i]);
    }
    return sum;
}

P2C_INLINE float p2c_float_rectify(float x)
{
    return (x > 0.0f) ? x : 0.0f;
}

/* The zeros that pad a layer's input. */
P2C_INLINE void p2c_clear(float *x, size_t count)
{
    for (size_t i = 0u; i < count; i++) {
        x[i] = 0.0f;
    }
}

P2C_INLINE void p2c_float_dense(const P2C_ROM float *weights, const P2C_ROM float *biases, size_t rows, size_t columns,
                                const float *in, float *out)
{
    P2C_ROLLED
    for (size_t row = 0u; row < rows; row++) {
        out[row] = p2c_float_dot(biases[row], &weights[row * columns], in, columns);
    }
}

P2C_INLINE void p2c_float_convolve(const P2C_ROM float *weights, const P2C_ROM float *biases, const p2c_layer_t *layer,
                                   const float *in, float *out)
{
    P2C_ROLLED
    for (size_t f = 0u; f < layer->sums; f++) {
        P2C_ROLLED
        for (size_t p = 0u; p < layer->positions; p++) {
            const float sum = p2c_float_dot(biases[f], &weights[f * layer->taps], &in[p * layer->width], layer->taps);
            out[(p * layer->sums) + f] = p2c_float_rectify(sum);
        }
    }
}

P2C_INLINE void p2c_float_convolve_complex(const P2C_ROM float *weights, const P2C_ROM float *biases,
                                           const p2c_layer_t *layer, const float *in, float *out)
{
    P2C_ROLLED
    for (size_t f = 0u; f < layer->sums; f += 2u) {
        const P2C_ROM float *w = &weights[(f / 2u) * layer->taps];
        P2C_ROLLED
        for (size_t p = 0u; p < layer->positions; p++) {
            const float *x = &in[p * layer->width];
            float real = biases[f];
            float imaginary = biases[f + 1u];
            P2C_UNROLLED
            for (size_t i = 0u; i < layer->taps; i += 2u) {
                real = p2c_add_product(real, w[i], x[i]);
                real = p2c_add_product(real, -w[i + 1u], x[i + 1u]);
                imaginary = p2c_add_product(imaginary, w[i + 1u], x[i]);
                imaginary = p2c_add_product(imaginary, w[i], x[i + 1u]);
            }
            out[(p * layer->sums) + f] = p2c_float_rectify(real);
            out[(p * layer->sums) + f + 1u] = p2c_float_rectify(imaginary);
        }
    }
}

/* Of one rectified number, or the square of that of two. */
P2C_INLINE float p2c_float_magnitude(const float *x, size_t group)
{
    return (group == 1u) ? x[0] : p2c_add_product(p2c_multiply(x[0], x[0]), x[1], x[1]);
}

/* In place: of each two positions, keep the larger `group` of 1 or 2 numbers. A tie keeps the earlier. */
P2C_INLINE void p2c_float_pool(const p2c_layer_t *layer, size_t group, float *x)
{
    P2C_ROLLED
    for (size_t p = 0u; p < layer->positions; p += 2u) {
        P2C_ROLLED
        for (size_t f = 0u; f < layer->sums; f += group) {
            const float *kept = &x[(p * layer->sums) + f];
            if ((p + 1u) < layer->positions) {
                const float *late = &kept[layer->sums];
                kept = (p2c_float_magnitude(late, group) > p2c_float_magnitude(kept, group)) ? late : kept;
            }
            for (size_t i = 0u; i < group; i++) {
                x[((p / 2u) * layer->sums) + f + i] = kept[i];
            }
        }
    }
}

#endif
