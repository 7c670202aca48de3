/* Gaussian rules in integer arithmetic, for the models that plant2c generates.
 *
 * Nothing here checks for overflow: plant2c has proved that its models cause none.
 */
#ifndef P2C_RULES_H
#define P2C_RULES_H

#include <stddef.h>

#include "p2c_fixed.h"

/* 2^(20 - distance / 2^16) */
static inline int32_t p2c_decay(int64_t distance)
{
    static const int32_t polynomial[5] = {7404120, -57281792, 257193590, -744184696, 1073741824};
    int32_t strength = 0;
    if (distance < (INT64_C(21) << 16)) {
        const int32_t fraction = (int32_t)((uint32_t)distance & 0xFFFFu);
        for (size_t i = 0u; i < 5u; i++) {
            strength = polynomial[i] + (int32_t)(((int64_t)strength * fraction) >> 16);
        }
        strength >>= 10 + (int)(distance >> 16);
    }
    return strength;
}

/* Each rule's strength. They count from the nearest rule's, which is 2^20 however far away it is. */
static inline void p2c_fire(const int32_t *premises, size_t count, const int32_t *centres, const int32_t *gains,
                            size_t rules, int64_t *strengths)
{
    int64_t least = INT64_MAX;
    for (size_t rule = 0u; rule < rules; rule++) {
        int64_t distance = 0;
        for (size_t i = 0u; i < count; i++) {
            const size_t at = (rule * count) + i;
            const int32_t widths = (int32_t)(((int64_t)(premises[i] - centres[at]) * gains[at]) >> 24);
            distance += ((int64_t)widths * widths) >> 16;
        }
        strengths[rule] = distance;
        least = (distance < least) ? distance : least;
    }
    for (size_t rule = 0u; rule < rules; rule++) {
        strengths[rule] = p2c_decay(strengths[rule] - least);
    }
}

/* To the nearest, ties upwards. */
static inline int32_t p2c_mean(const int64_t *strengths, const int32_t *values, size_t rules)
{
    int64_t sum = 0;
    int32_t total = 0;
    for (size_t rule = 0u; rule < rules; rule++) {
        /* From the lowest word, since division rounds down only what is not negative. */
        sum += strengths[rule] * ((int64_t)values[rule] - INT32_MIN);
        total += (int32_t)strengths[rule];
    }
    return (int32_t)(((sum + (total / 2)) / total) + INT32_MIN);
}

#endif
