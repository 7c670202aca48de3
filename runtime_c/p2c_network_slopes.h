/* The slopes of a network's outputs by its inputs, from the last layer back to the first.
 *
 * An adjoint is the slope of one output by one of the numbers within the network. Weights and activations lie as
 * they do for the pass forward. P2C_FLOAT_SLOPES chooses the kind of number, as for p2c_chain.h.
 * Nothing here checks for overflow: plant2c has proved that its integer models cause none.
 */
#ifndef P2C_NETWORK_SLOPES_H
#define P2C_NETWORK_SLOPES_H

#include <stdbool.h>

#include "p2c_chain.h"

#define P2C_NETWORK_SLOPES_VERSION 1

/* One layer. Sizes count real numbers. */
typedef struct {
    size_t positions; /* at which the filters are applied */
    size_t width;     /* of the input at one position */
    size_t taps;      /* that one sum reads */
    size_t sums;      /* at each position */
    size_t inputs;    /* without the padding */
    size_t lead;      /* the zeros of padding before them */
    size_t parts;     /* of a weight: 2 if it is complex, and else 1 */
    size_t pooled;    /* how many are compared as one magnitude, or 0 without pooling */
#if !P2C_FLOAT_SLOPES
    unsigned shift; /* the bits that each total of adjoints drops */
#endif
} p2c_backward_t;

#if P2C_FLOAT_SLOPES

#define P2C_TOTAL float

P2C_INLINE float p2c_accumulate(float total, float a, float b)
{
    return p2c_add_product(total, a, b);
}

#else

#define P2C_TOTAL int64_t

P2C_INLINE int64_t p2c_accumulate(int64_t total, int32_t a, int32_t b)
{
    return total + ((int64_t)a * b);
}

#endif

/* What pooling compares: one rectified number, or the square of the magnitude of two. */
P2C_INLINE P2C_TOTAL p2c_pooled_size(const P2C_SLOPE *x, size_t group)
{
    P2C_TOTAL size = 0;
    if (group == 1u) {
        size = x[0];
    } else {
        size = p2c_accumulate(size, x[0], x[0]);
        size = p2c_accumulate(size, x[1], x[1]);
    }
    return size;
}

/* Which activations get through ReLU and pooling. They are rectified, and not yet pooled. A tie keeps the earlier. */
P2C_SHARED void p2c_note_passing(const p2c_backward_t *layer, const P2C_SLOPE *activations, bool *passes)
{
    const size_t group = layer->pooled;
    for (size_t i = 0u; i < (layer->positions * layer->sums); i++) {
        passes[i] = activations[i] > 0;
    }
    for (size_t p = 1u; (group != 0u) && (p < layer->positions); p += 2u) {
        for (size_t f = 0u; f < layer->sums; f += group) {
            const size_t late = (p * layer->sums) + f;
            const size_t early = late - layer->sums;
            const bool keeps_late = p2c_pooled_size(&activations[late], group) > p2c_pooled_size(&activations[early], group);
            const size_t dropped = keeps_late ? early : late;
            for (size_t i = 0u; i < group; i++) {
                passes[dropped + i] = false;
            }
        }
    }
}

/* Back through pooling and ReLU: from the adjoints of a layer's results to those of its sums. */
P2C_SHARED void p2c_pass_back(const p2c_backward_t *layer, const bool *passes, const P2C_SLOPE *by_results, P2C_SLOPE *by_sums)
{
    for (size_t p = 0u; p < layer->positions; p++) {
        const size_t kept = (layer->pooled != 0u) ? (p / 2u) : p;
        for (size_t f = 0u; f < layer->sums; f++) {
            const size_t i = (p * layer->sums) + f;
            by_sums[i] = passes[i] ? by_results[(kept * layer->sums) + f] : (P2C_SLOPE)0;
        }
    }
}

/* The total, plus the adjoint of each sum at one position times the weight that it gives to one tap. */
P2C_INLINE P2C_TOTAL p2c_add_tap(P2C_TOTAL total, const p2c_backward_t *layer, const P2C_ROM P2C_SLOPE *weights, size_t tap,
                                 const P2C_SLOPE *by_sums)
{
    P2C_TOTAL sum = total;
    if (layer->parts == 1u) {
        for (size_t f = 0u; f < layer->sums; f++) {
            sum = p2c_accumulate(sum, weights[(f * layer->taps) + tap], by_sums[f]);
        }
    } else {
        /* (a + bi)(x + yi) is (ax - by) + (bx + ay)i. An even tap is an x, and an odd one a y. */
        const bool is_x = (tap % 2u) == 0u;
        for (size_t f = 0u; f < layer->sums; f += 2u) {
            const size_t own = ((f / 2u) * layer->taps) + tap;
            sum = p2c_accumulate(sum, weights[own], is_x ? by_sums[f] : -by_sums[f]);
            sum = p2c_accumulate(sum, weights[is_x ? (own + 1u) : (own - 1u)], by_sums[f + 1u]);
        }
    }
    return sum;
}

/* Back through the weights: from the adjoints of a layer's sums to those of its inputs. */
P2C_SHARED void p2c_pull_back(const p2c_backward_t *layer, const P2C_ROM P2C_SLOPE *weights, const P2C_SLOPE *by_sums,
                              P2C_SLOPE *by_inputs)
{
    for (size_t i = 0u; i < layer->inputs; i++) {
        const size_t place = layer->lead + i;
        const size_t first_reader = (place < layer->taps) ? 0u : (((place - layer->taps) / layer->width) + 1u);
        P2C_TOTAL total = 0;
        for (size_t p = first_reader; (p < layer->positions) && ((p * layer->width) <= place); p++) {
            total = p2c_add_tap(total, layer, weights, place - (p * layer->width), &by_sums[p * layer->sums]);
        }
#if P2C_FLOAT_SLOPES
        by_inputs[i] = total;
#else
        by_inputs[i] = (int32_t)(total >> layer->shift);
#endif
    }
}

#endif
