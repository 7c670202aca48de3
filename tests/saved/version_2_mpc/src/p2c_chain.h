/* A sparse Jacobian [[a, b], [c, d]]: spreading it into matrices, and carrying a tangent through it.
 *
 * The source that includes this first defines P2C_FLOAT_SLOPES, as 0 for integers, or as 1 for float32 after
 * including p2c_float_model.h. One firmware may have both kinds, so the two number types are macros.
 */
#ifndef P2C_CHAIN_H
#define P2C_CHAIN_H

#include "p2c_base.h"

#define P2C_CHAIN_VERSION 1

/* An entry that is not always zero. Rows are the next state and then the outputs, and columns are the state
 * and then the inputs. */
typedef struct {
    uint16_t row;
    uint16_t column;
    uint16_t value; /* an index into the values that were computed for this sample */
#if !P2C_FLOAT_SLOPES
    uint16_t fraction_bits; /* of that value: 20 to 62 */
#endif
} p2c_entry_t;

typedef struct {
    size_t states;
    size_t inputs;
    size_t outputs;
    size_t entry_count;
    const P2C_ROM p2c_entry_t *entries;
} p2c_jacobian_t;

#if P2C_FLOAT_SLOPES

#define P2C_SLOPE float
#define P2C_TANGENT float
#define P2C_UNIT_TANGENT 1.0f

P2C_INLINE float p2c_entry_slope(const P2C_ROM p2c_entry_t *entry, const float *values)
{
    return values[entry->value];
}

P2C_INLINE float p2c_tangent_slope(float tangent)
{
    return tangent;
}

P2C_INLINE float p2c_add_entry(float total, const P2C_ROM p2c_entry_t *entry, const float *values, float tangent)
{
    return p2c_add_product(total, values[entry->value], tangent);
}

#else

/* A slope has 20 fraction bits. A tangent has 20 more, so that a slow plant's small steps add up. */
#define P2C_SLOPE int32_t
#define P2C_TANGENT int64_t
#define P2C_SLOPE_BITS 20u
#define P2C_UNIT_SLOPE INT64_C(0x100000)
#define P2C_UNIT_TANGENT (P2C_UNIT_SLOPE * P2C_UNIT_SLOPE)
#define P2C_LARGEST_TANGENT (P2C_UNIT_SLOPE * INT32_MAX)

P2C_INLINE int32_t p2c_nearest_slope(int64_t number, unsigned dropped_bits)
{
    const int64_t half = (INT64_C(1) << dropped_bits) / 2;
    return (int32_t)((number + half) >> dropped_bits);
}

P2C_INLINE int32_t p2c_entry_slope(const P2C_ROM p2c_entry_t *entry, const int32_t *values)
{
    return p2c_nearest_slope(values[entry->value], entry->fraction_bits - P2C_SLOPE_BITS);
}

P2C_INLINE int32_t p2c_tangent_slope(int64_t tangent)
{
    return p2c_nearest_slope(tangent, P2C_SLOPE_BITS);
}

/* total + (value * tangent >> fraction_bits), saturating. Nothing overflows: a tangent has 52 bits, so its upper
 * part has 32 and that product 63, and the total is within 52 bits again before the next entry is added. */
P2C_INLINE int64_t p2c_add_entry(int64_t total, const P2C_ROM p2c_entry_t *entry, const int32_t *values,
                                 int64_t tangent)
{
    const int64_t value = values[entry->value];
    const int32_t upper = (int32_t)(tangent >> P2C_SLOPE_BITS);
    const int32_t lower = (int32_t)(tangent - (upper * P2C_UNIT_SLOPE));
    const int64_t product = (value * upper) + ((value * lower) >> P2C_SLOPE_BITS);
    int64_t sum = total + (product >> (entry->fraction_bits - P2C_SLOPE_BITS));
    if (sum > P2C_LARGEST_TANGENT) {
        sum = P2C_LARGEST_TANGENT;
    }
    if (sum < -P2C_LARGEST_TANGENT) {
        sum = -P2C_LARGEST_TANGENT;
    }
    return sum;
}

#endif

P2C_INLINE void p2c_clear_slopes(P2C_SLOPE *matrix, size_t count)
{
    for (size_t i = 0u; i < count; i++) {
        matrix[i] = 0;
    }
}

/* Each matrix is written by rows. */
P2C_INLINE void p2c_spread(const p2c_jacobian_t *jacobian, const P2C_SLOPE *values,
                           P2C_SLOPE *a, P2C_SLOPE *b, P2C_SLOPE *c, P2C_SLOPE *d)
{
    const size_t states = jacobian->states;
    p2c_clear_slopes(a, states * states);
    p2c_clear_slopes(b, states * jacobian->inputs);
    p2c_clear_slopes(c, jacobian->outputs * states);
    p2c_clear_slopes(d, jacobian->outputs * jacobian->inputs);
    for (size_t i = 0u; i < jacobian->entry_count; i++) {
        const P2C_ROM p2c_entry_t *entry = &jacobian->entries[i];
        const size_t row = (entry->row < states) ? entry->row : (entry->row - states);
        if (entry->column < states) {
            P2C_SLOPE *matrix = (entry->row < states) ? a : c;
            matrix[(row * states) + entry->column] = p2c_entry_slope(entry, values);
        } else {
            P2C_SLOPE *matrix = (entry->row < states) ? b : d;
            matrix[(row * jacobian->inputs) + (entry->column - states)] = p2c_entry_slope(entry, values);
        }
    }
}

/* One sample of one column of a rollout's slopes, which is the derivative by one input of one move.
 *
 * `move` is the one that acts now. `tangent` has room for the states and the inputs, and is kept from one sample
 * to the next; it need not be set before the first. `totals` has room for the states and the outputs.
 * `slopes` is this sample's matrix, with a row for each output. */
P2C_INLINE void p2c_carry(const p2c_jacobian_t *jacobian, const P2C_SLOPE *values, size_t sample, size_t move,
                          size_t column, size_t columns, P2C_TANGENT *tangent, P2C_TANGENT *totals,
                          P2C_SLOPE *slopes)
{
    const size_t states = jacobian->states;
    const size_t own_move = column / jacobian->inputs;
    for (size_t i = 0u; i < (states + jacobian->outputs); i++) {
        totals[i] = 0;
    }

    if (sample >= own_move) { /* until then the move has no effect */
        for (size_t i = (sample == own_move) ? 0u : states; i < (states + jacobian->inputs); i++) {
            tangent[i] = 0;
        }
        if (move == own_move) {
            tangent[states + (column % jacobian->inputs)] = P2C_UNIT_TANGENT;
        }
        for (size_t i = 0u; i < jacobian->entry_count; i++) {
            const P2C_ROM p2c_entry_t *entry = &jacobian->entries[i];
            totals[entry->row] = p2c_add_entry(totals[entry->row], entry, values, tangent[entry->column]);
        }
        for (size_t i = 0u; i < states; i++) {
            tangent[i] = totals[i];
        }
    }

    for (size_t i = 0u; i < jacobian->outputs; i++) {
        slopes[(i * columns) + column] = p2c_tangent_slope(totals[states + i]);
    }
}

#endif
