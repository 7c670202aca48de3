/* Splitting an integer as floating point would, for the models that plant2c generates.
 *
 * A function such as sqrt or log repeats itself each time that its argument doubles. So a short table for
 * the mantissa, and one entry for each exponent, cover its whole range.
 */
#ifndef P2C_NORMALISE_H
#define P2C_NORMALISE_H

#include "p2c_fixed.h"

#define P2C_NORMALISE_VERSION 1

/* The length in bits of a value that is not negative. */
P2C_INLINE int32_t p2c_exponent(int32_t value)
{
#if P2C_GNU && defined(__ARM_FEATURE_CLZ) && defined(__thumb2__)
    return (value == 0) ? 0 : (32 - __builtin_clz((uint32_t)value));
#else
    int32_t rest = value;
    int32_t length = 0;
    if ((rest >> 16) != 0) {
        rest >>= 16;
        length += 16;
    }
    if ((rest >> 8) != 0) {
        rest >>= 8;
        length += 8;
    }
    if ((rest >> 4) != 0) {
        rest >>= 4;
        length += 4;
    }
    if ((rest >> 2) != 0) {
        rest >>= 2;
        length += 2;
    }
    return length + ((rest > 1) ? 2 : rest);
#endif
}

/* The 30 bits that follow the value's leading 1, so that value = (1 + mantissa / 2^30) * 2^(exponent - 1). */
P2C_INLINE int32_t p2c_mantissa(int32_t value, int32_t exponent)
{
    const uint32_t following = ((uint32_t)value << (31u - (uint32_t)exponent)) & 0x3FFFFFFFu;
    return (int32_t)following;
}

#endif
