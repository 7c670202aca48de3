/* Gaussian rules in integer arithmetic, for the models that plant2c generates.
 *
 * Nothing here checks for overflow: plant2c has proved that its models cause none.
 */
#ifndef P2C_RULES_H
#define P2C_RULES_H

#include "p2c_fixed.h"

#define P2C_RULES_VERSION 1

/* 2^(20 - distance / 2^16) */
static inline int32_t p2c_decay(int64_t distance)
{
    int32_t strength = 0;
    if (distance < (INT64_C(21) << 16)) {
        const int32_t fraction = (int32_t)(((uint32_t)distance & 0xFFFFu) << 15);
        strength = p2c_add_high(-458254336, 118465920, fraction);
        strength = p2c_add_high(1028774360, strength, fraction);
        strength = p2c_add_high(-1488369392, strength, fraction);
        strength = p2c_add_high(1073741824, strength, fraction);
        strength >>= 10u + ((uint32_t)distance >> 16);
    }
    return strength;
}

/* Each rule's strength. They count from the nearest rule's, which is 2^20 however far away it is. */
static inline void p2c_fire(const int32_t *premises, size_t count, const P2C_ROM int32_t *centres,
                            const P2C_ROM int32_t *gains, size_t rules, int64_t *strengths)
{
    int64_t least = INT64_MAX;
    for (size_t rule = 0u; rule < rules; rule++) {
        int64_t distance = 0;
        for (size_t i = 0u; i < count; i++) {
            const size_t at = (rule * count) + i;
            const int32_t widths = p2c_add_high(0, premises[i] - centres[at], gains[at]);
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
    uint64_t sum = 0u;
    uint32_t total = 0u;
    for (size_t rule = 0u; rule < rules; rule++) {
        const uint32_t strength = (uint32_t)strengths[rule];
        if (strength != 0u) {
            /* From the lowest word, since division rounds down only what is not negative. */
            const uint32_t raised = (uint32_t)values[rule] + 0x80000000u;
            sum += (uint64_t)strength * raised;
            total += strength;
        }
    }
    /* cppcheck-suppress zerodiv ; the nearest rule's strength is never 0 */
    const uint64_t mean = (sum + ((uint64_t)total / 2u)) / total;
    return (int32_t)((int64_t)mean + INT32_MIN);
}

#endif
