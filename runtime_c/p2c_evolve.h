/* How an observer makes and moves its rules. */
#ifndef P2C_EVOLVE_H
#define P2C_EVOLVE_H

#include "p2c_blend.h"

#define P2C_EVOLVE_VERSION 1

#define P2C_RULES_FULL 0x0080u

#define P2C_ROOT_PI 1.77245390f
#define P2C_MOST_COUNT 65535.0f /* so that a rule never quite stops moving */

/* Give the new rule a set on one axis: that of an old rule, a merger with it, or one of its own. */
static void p2c_new_set(const P2C_ROM p2c_config_t *c, p2c_state_t *s, size_t j, float z)
{
    size_t closest = 0u;
    float least = FLT_MAX;
    for (size_t i = 0u; i < s->rules; i++) {
        const float widths = p2c_abs(p2c_multiply(z - s->rule[i].centre[j], s->rule[i].inverse_width[j]));
        closest = (widths < least) ? i : closest;
        least = (widths < least) ? widths : least;
    }
    const float centre = s->rule[closest].centre[j];
    const float count = s->rule[closest].count;
    const float similarity = p2c_exp_negative(p2c_multiply(0.5f, p2c_multiply(least, least)));
    const float width = p2c_clamp(p2c_multiply(c->overlap, p2c_abs(z - centre)), c->least_width, FLT_MAX);
    if (similarity > c->similar_set) {
        if (similarity <= c->same_set) {
            s->rule[closest].centre[j] = p2c_ratio(z + p2c_multiply(count, centre), 1.0f + count);
            s->rule[closest].inverse_width[j] = p2c_ratio(P2C_ROOT_PI, width + p2c_ratio(1.0f, s->rule[closest].inverse_width[j]));
        }
        s->rule[s->rules].centre[j] = s->rule[closest].centre[j];
        s->rule[s->rules].inverse_width[j] = s->rule[closest].inverse_width[j];
    } else {
        s->rule[s->rules].centre[j] = z;
        s->rule[s->rules].inverse_width[j] = p2c_ratio(1.0f, width);
    }
}

/* Make a rule where none is near, as a copy of the nearest; or else move the nearest towards the sample. */
static uint16_t p2c_evolve(const P2C_ROM p2c_config_t *c, p2c_state_t *s, p2c_evaluation_t *evaluation)
{
    const size_t nearest = evaluation->nearest;
    const float least = evaluation->distances[nearest];
    const float membership = p2c_exp_negative(p2c_multiply(c->upper_spread, least)) + p2c_exp_negative(p2c_multiply(c->lower_spread, least));
    const bool is_far = p2c_multiply(0.5f, membership) < c->creation;
    if (is_far && (s->rules < P2C_RULES)) {
        for (size_t j = 0u; j < P2C_PREMISES; j++) {
            p2c_new_set(c, s, j, evaluation->factors[j]);
        }
        float *factors = s->rule[s->rules].covariance;
        for (size_t j = 0u; j < P2C_TERMS; j++) {
            for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
                s->rule[s->rules].parameters[o][j] = s->rule[nearest].parameters[o][j];
            }
            for (size_t l = 0u; l <= j; l++) {
                factors[((j * (j + 1u)) / 2u) + l] = (l == j) ? c->most_variance : 0.0f;
            }
        }
        s->rule[s->rules].count = 1.0f;
        s->rules++;
        p2c_distances(s, evaluation);
        p2c_blend(c, s, evaluation);
        return 0u;
    }
    const float rate = p2c_ratio(c->drift, s->rule[nearest].count + 1.0f);
    for (size_t j = 0u; j < P2C_PREMISES; j++) {
        s->rule[nearest].centre[j] += p2c_multiply(rate, evaluation->factors[j] - s->rule[nearest].centre[j]);
    }
    s->rule[nearest].count += (s->rule[nearest].count < P2C_MOST_COUNT) ? 1.0f : 0.0f;
    return is_far ? P2C_RULES_FULL : 0u;
}

#endif
