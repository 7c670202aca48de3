/* Splitting an integer as floating point would, for the models that plant2c generates.
 *
 * A function such as sqrt or log repeats itself each time that its argument doubles. So a short table for
 * the mantissa, and one entry for each exponent, cover its whole range.
 */
#ifndef P2C_NORMALISE_H
#define P2C_NORMALISE_H

#include "p2c_fixed.h"

#define P2C_NORMALISE_VERSION 1

/* value = (1 + mantissa / 2^30) * 2^(exponent - 1). Both parts are 0 for a value of 0. */
typedef struct {
    int32_t exponent;
    int32_t mantissa;
} p2c_normal_t;

/* The value is not negative. */
P2C_INLINE p2c_normal_t p2c_normalise(int32_t value)
{
    uint32_t shifted = (uint32_t)value;
    p2c_normal_t normal = {0, 0};
    if (shifted != 0u) {
#if P2C_GNU && defined(__ARM_FEATURE_CLZ) && defined(__thumb2__)
        const int32_t zeros = __builtin_clz(shifted);
        shifted <<= (uint32_t)zeros;
#else
        int32_t zeros = 0;
        if ((shifted >> 16) == 0u) {
            shifted <<= 16;
            zeros += 16;
        }
        if ((shifted >> 24) == 0u) {
            shifted <<= 8;
            zeros += 8;
        }
        if ((shifted >> 28) == 0u) {
            shifted <<= 4;
            zeros += 4;
        }
        if ((shifted >> 30) == 0u) {
            shifted <<= 2;
            zeros += 2;
        }
        if ((shifted >> 31) == 0u) {
            shifted <<= 1;
            zeros += 1;
        }
#endif
        const uint32_t following = (shifted << 1) >> 2; /* the bits after the leading 1 */
        normal.exponent = 32 - zeros;
        normal.mantissa = (int32_t)following;
    }
    return normal;
}

#endif
