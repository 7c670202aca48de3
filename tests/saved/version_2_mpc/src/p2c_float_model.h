/* The arithmetic of the float32 models that plant2c generates: sums, limits, functions, tables and rules.
 *
 * Every product and every addition is rounded on its own, and no library function is called, so the bits are
 * the same on every core.
 */
#ifndef P2C_FLOAT_MODEL_H
#define P2C_FLOAT_MODEL_H

#include <stdbool.h>

#include "p2c_float.h"

#define P2C_FLOAT_MODEL_VERSION 1

#define P2C_MOST_AXES 10u
#define P2C_SPLINE_ROW 10u /* an origin, a gain, and the 8 coefficients of a polynomial */

/* IEEE 754: a sign, 8 bits of exponent plus 127, and 23 bits of fraction. */
typedef union {
    float value;
    uint32_t bits;
} p2c_float_bits_t;

/* sum + a * b. Arm's VMLA rounds the product before it adds, unlike the fused VFMA. */
P2C_INLINE float p2c_add_product(float sum, float a, float b)
{
#if P2C_GNU && defined(__arm__) && defined(__ARM_FP)
    float result = sum;
    __asm__("vmla.f32 %0, %1, %2" : "+t"(result) : "t"(a), "t"(b));
    return result;
#else
    return sum + p2c_multiply(a, b);
#endif
}

/* True for a number beyond the range, and for NaN. */
P2C_INLINE bool p2c_is_outside(float x, float low, float high)
{
    return !((x >= low) && (x <= high));
}

/* Exact equality is meant. Written so, it draws no warning. */
P2C_INLINE bool p2c_is_equal(float a, float b)
{
    return (a >= b) && (a <= b);
}

P2C_INLINE float p2c_quotient(float dividend, float divisor)
{
    return p2c_is_equal(divisor, 0.0f) ? 0.0f : p2c_ratio(dividend, divisor);
}

P2C_INLINE float p2c_floor(float x)
{
    const float all_whole = 8388608.0f; /* from 2^23 on, a float has no fraction */
    float whole = x;
    if (!p2c_is_outside(x, -all_whole, all_whole)) {
        whole = (float)(int32_t)x;
        if (whole > x) {
            whole -= 1.0f;
        }
    }
    return whole;
}

/* floor(log2(x)), of a normal number above zero. */
P2C_INLINE float p2c_float_exponent(float x)
{
    p2c_float_bits_t number;
    number.value = x;
    return (float)(number.bits >> 23u) - 127.0f;
}

/* Of a whole number from -126 to 127. */
P2C_INLINE float p2c_power_of_two(float exponent)
{
    p2c_float_bits_t number;
    number.bits = (uint32_t)(exponent + 127.0f) << 23u;
    return number.value;
}

/* A piecewise polynomial. There is one break more than there are pieces, and x is clamped to the outer ones.
 * A piece's row is its origin, its gain, and the coefficients of (x - origin) * gain from the highest power. */
P2C_SHARED float p2c_spline(const P2C_ROM float *breaks, const P2C_ROM float *rows, size_t pieces, float x)
{
    float inside = x;
    if (p2c_is_outside(x, breaks[0], breaks[pieces])) {
        inside = (x > breaks[pieces]) ? breaks[pieces] : breaks[0];
    }

    size_t first = 0u;
    size_t end = pieces;
    while ((end - first) > 1u) {
        const size_t middle = (first + end) / 2u;
        if (inside >= breaks[middle]) {
            first = middle;
        } else {
            end = middle;
        }
    }

    const P2C_ROM float *row = &rows[first * P2C_SPLINE_ROW];
    const float t = p2c_multiply(inside - row[0], row[1]);
    float sum = row[2];
    for (size_t i = 3u; i < P2C_SPLINE_ROW; i++) {
        sum = p2c_add_product(row[i], sum, t);
    }
    return sum;
}

/* A position on an axis of a table. */
typedef struct {
    size_t knot;    /* never the last, so there is always a next one */
    float fraction; /* of the way to the next: 0 to 1 */
} p2c_float_place_t;

/* The position counts in knots. Beyond the axis its end is used, and NaN counts as 0. */
P2C_INLINE void p2c_locate(float position, size_t knots, p2c_float_place_t *place)
{
    const size_t last = knots - 1u;
    if (position >= (float)last) {
        place->knot = last - 1u;
        place->fraction = 1.0f;
    } else if (position > 0.0f) {
        place->knot = (size_t)position;
        place->fraction = position - (float)place->knot;
    } else {
        place->knot = 0u;
        place->fraction = 0.0f;
    }
}

P2C_INLINE float p2c_lerp(float from, float to, float fraction)
{
    return p2c_add_product(from, to - from, fraction);
}

/* Multilinear interpolation, along the last axis first. `strides` are the cells from one knot to the next.
 *
 * It visits the corners in C order, so bit 0 of a corner's number is its side on the last axis. A height on
 * the lower side of an axis waits in `lower` until the one on the upper side is known. */
P2C_SHARED float p2c_interpolate(const P2C_ROM float *cells, const size_t *strides,
                                 const p2c_float_place_t *const *places, size_t axes)
{
    float lower[P2C_MOST_AXES];
    size_t cell = 0u;
    for (size_t axis = 0u; axis < axes; axis++) {
        cell += places[axis]->knot * strides[axis];
        lower[axis] = 0.0f;
    }

    const size_t corners = (size_t)1u << axes;
    float height = 0.0f;
    for (size_t corner = 0u; corner < corners; corner++) {
        size_t axis = axes;
        height = cells[cell];
        for (size_t sides = corner; (sides & 1u) != 0u; sides >>= 1u) {
            axis--;
            height = p2c_lerp(lower[axis], height, places[axis]->fraction);
            cell -= strides[axis];
        }
        if (axis > 0u) {
            lower[axis - 1u] = height;
            cell += strides[axis - 1u];
        }
    }
    return height;
}

/* Each rule's share of a blend; they add up to 1. `centres` and `gains` have a row for each rule.
 * Strengths count from the nearest rule's, so that far from all of them the nearest one takes over. */
P2C_INLINE void p2c_share_out(const P2C_ROM float *centres, const P2C_ROM float *gains, size_t rules,
                              const float *premises, size_t premise_count, float *shares)
{
    float nearest = FLT_MAX;
    P2C_ROLLED
    for (size_t rule = 0u; rule < rules; rule++) {
        const size_t row = rule * premise_count;
        float distance = 0.0f;
        for (size_t i = 0u; i < premise_count; i++) {
            const float offset = p2c_multiply(premises[i] - centres[row + i], gains[row + i]);
            distance = p2c_add_product(distance, offset, offset);
        }
        shares[rule] = distance;
        nearest = (distance < nearest) ? distance : nearest;
    }

    float total = 0.0f;
    P2C_ROLLED
    for (size_t rule = 0u; rule < rules; rule++) {
        shares[rule] = p2c_exp_negative(shares[rule] - nearest);
        total += shares[rule];
    }

    const float inverse = p2c_ratio(1.0f, total);
    for (size_t rule = 0u; rule < rules; rule++) {
        shares[rule] = p2c_multiply(shares[rule], inverse);
    }
}

#endif
