/* The operations of a model in float32, on numbers that carry a derivative with them (forward mode). */
#ifndef P2C_DUAL_H
#define P2C_DUAL_H

#include "p2c_float.h"

#define P2C_DUAL_VERSION 1

typedef struct {
    float value;
    float slope;
} p2c_dual_t;

static inline p2c_dual_t p2c_dual(float value, float slope)
{
    const p2c_dual_t dual = {value, slope};
    return dual;
}

/* a + b * c */
static inline p2c_dual_t p2c_plus(p2c_dual_t a, p2c_dual_t b, p2c_dual_t c)
{
    return p2c_dual(a.value + (b.value * c.value), a.slope + (b.slope * c.value) + (b.value * c.slope));
}

static inline p2c_dual_t p2c_from(p2c_dual_t x, float origin, float gain)
{
    return p2c_dual((x.value - origin) * gain, x.slope * gain);
}

/* What is no number becomes the lower limit. */
static inline p2c_dual_t p2c_clamp(p2c_dual_t x, float low, float high)
{
    return (x.value > high) ? p2c_dual(high, 0.0f) : ((x.value >= low) ? x : p2c_dual(low, 0.0f));
}

/* Each term lists `degree` places in `factors`. A place from `count` on is no factor. */
static inline p2c_dual_t p2c_polynomial(const p2c_dual_t *factors, size_t count, const P2C_ROM uint16_t *places, size_t degree,
                                        const P2C_ROM float *weights, size_t terms)
{
    const p2c_dual_t zero = {0.0f, 0.0f};
    p2c_dual_t sum = zero;
    for (size_t t = 0u; t < terms; t++) {
        p2c_dual_t product = p2c_dual(weights[t], 0.0f);
        for (size_t i = t * degree; (i < ((t + 1u) * degree)) && (places[i] < count); i++) {
            product = p2c_plus(zero, product, factors[places[i]]);
        }
        sum = p2c_dual(sum.value + product.value, sum.slope + product.slope);
    }
    return sum;
}

/* Positions are in knots from the first. */
static inline p2c_dual_t p2c_interpolate(const p2c_dual_t *positions, const P2C_ROM uint16_t *knots, size_t axes,
                                         const P2C_ROM float *cells)
{
    const p2c_dual_t zero = {0.0f, 0.0f};
    p2c_dual_t sum = zero;
    for (unsigned corner = 0u; corner < (1u << axes); corner++) {
        p2c_dual_t weight = p2c_dual(1.0f, 0.0f);
        size_t cell = 0u;
        for (size_t i = 0u; i < axes; i++) {
            const float last = (float)knots[i] - 1.0f;
            const p2c_dual_t position = p2c_clamp(positions[i], 0.0f, last);
            const size_t lower = (position.value < last) ? (size_t)position.value : (knots[i] - 2u);
            const size_t side = (corner >> i) & 1u;
            weight = p2c_plus(zero, weight, (side != 0u) ? p2c_from(position, (float)lower, 1.0f)
                                                         : p2c_from(position, (float)lower + 1.0f, -1.0f));
            cell = (cell * knots[i]) + lower + side;
        }
        sum = p2c_plus(sum, weight, p2c_dual(cells[cell], 0.0f));
    }
    return sum;
}

/* `rules` has a centre and an inverse width for each rule and premise. `distances` is room to work in. */
static inline p2c_dual_t p2c_blend(const p2c_dual_t *premises, size_t count, const P2C_ROM float *rules, const p2c_dual_t *values,
                                   p2c_dual_t *distances, size_t rule_count)
{
    p2c_dual_t total = {0.0f, 0.0f};
    p2c_dual_t sum = total;
    float least = FLT_MAX;
    for (size_t r = 0u; r < rule_count; r++) {
        distances[r] = total;
        for (size_t i = 0u; i < count; i++) {
            const p2c_dual_t widths = p2c_from(premises[i], rules[2u * ((r * count) + i)], rules[(2u * ((r * count) + i)) + 1u]);
            distances[r] = p2c_plus(distances[r], widths, widths);
        }
        least = (distances[r].value < least) ? distances[r].value : least;
    }
    for (size_t r = 0u; r < rule_count; r++) {
        const float strength = p2c_fade(distances[r].value - least);
        const p2c_dual_t weight = p2c_dual(strength, -strength * distances[r].slope);
        total = p2c_dual(total.value + weight.value, total.slope + weight.slope);
        sum = p2c_plus(sum, weight, values[r]);
    }
    const float mean = sum.value / total.value;
    return p2c_dual(mean, (sum.slope - (mean * total.slope)) / total.value);
}

/* All in numbers, of which a complex one is two. `before` is the padding. */
typedef struct {
    uint16_t given;
    uint16_t before;
    uint16_t width;
    uint16_t taps;
    uint16_t positions;
    uint16_t sums;
    uint16_t is_complex;
    uint16_t rectifies;
    uint16_t pooled;
} p2c_layer_t;

static inline void p2c_layer(p2c_layer_t layer, const P2C_ROM float *weights, const P2C_ROM float *biases,
                             const p2c_dual_t *in, p2c_dual_t *out)
{
    for (size_t p = 0u; p < layer.positions; p++) {
        p2c_dual_t *made = &out[((layer.pooled != 0u) ? ((p + 1u) / 2u) : p) * layer.sums];
        for (size_t f = 0u; f < layer.sums; f++) {
            const size_t is_imaginary = f & layer.is_complex;
            const P2C_ROM float *filter = &weights[(f >> layer.is_complex) * layer.taps];
            p2c_dual_t sum = p2c_dual(biases[f], 0.0f);
            for (size_t t = 0u; t < layer.taps; t++) {
                const size_t at = (p * layer.width) + t;
                const float weight = ((t & layer.is_complex) > is_imaginary) ? -filter[t] : filter[t ^ is_imaginary];
                if ((at >= layer.before) && ((at - layer.before) < layer.given)) {
                    sum = p2c_plus(sum, in[at - layer.before], p2c_dual(weight, 0.0f));
                }
            }
            made[f] = (layer.rectifies != 0u) ? p2c_clamp(sum, 0.0f, FLT_MAX) : sum;
        }
        /* An odd position was made just after its pair, and now takes its place wherever it is the larger. */
        for (size_t f = 0u; (layer.pooled != 0u) && ((p % 2u) != 0u) && (f < layer.sums); f += layer.pooled) {
            p2c_dual_t *early = &out[((p / 2u) * layer.sums) + f];
            float excess = 0.0f;
            for (size_t i = 0u; i < layer.pooled; i++) {
                excess += (made[f + i].value * made[f + i].value) - (early[i].value * early[i].value);
            }
            for (size_t i = 0u; i < layer.pooled; i++) {
                early[i] = (excess > 0.0f) ? made[f + i] : early[i];
            }
        }
    }
}

#endif
