/* A controller's quadratic program, solved by a fixed number of ADMM iterations. */
#ifndef P2C_ADMM_H
#define P2C_ADMM_H

#include "p2c_problem.h"

#define P2C_ADMM_VERSION 1

/* After a failsafe, an input takes this many samples to cross its range. */
#define P2C_RECOVERY_SAMPLES 16u
#define P2C_RECOVERY_RATE (P2C_ONE / 8)

/* The most that an input may change in this sample. */
P2C_INLINE p2c_real_t p2c_rate(const P2C_ROM p2c_input_t *input, const p2c_controller_t *c)
{
    return ((c->recovery_left > 0u) && (input->real_rate > P2C_RECOVERY_RATE)) ? P2C_RECOVERY_RATE : input->real_rate;
}

/* The system's matrix as L D L'. Below the diagonal is L, and on it the inverse of D. */
static void p2c_factor_ldl(const P2C_ROM p2c_config_t *config, const p2c_real_t *slopes, p2c_real_t *factors)
{
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        const p2c_real_t coupling = config->inputs[j / P2C_MOVES].move_weight + config->input_penalty;
        p2c_real_t *row = &factors[j * P2C_UNKNOWNS];
        p2c_real_t unscaled[P2C_UNKNOWNS]; /* this row of L D */
        for (size_t l = 0u; l <= j; l++) {
            const p2c_real_t gram = p2c_slope_dot(&slopes[j * P2C_ROWS], 1u, &slopes[l * P2C_ROWS], P2C_COST_ROWS);
            p2c_real_t entry = p2c_real_mul(P2C_ONE + config->output_penalty, gram);
#if P2C_GUARDS > 0u
            const p2c_real_t *guarded = &slopes[P2C_COST_ROWS];
            entry += p2c_real_mul(config->output_penalty,
                            p2c_slope_dot(&guarded[j * P2C_ROWS], 1u, &guarded[l * P2C_ROWS], P2C_ROWS - P2C_COST_ROWS));
#endif
            entry -= p2c_dot(unscaled, 1u, &factors[l * P2C_UNKNOWNS], l);
            if (l == j) {
                entry += config->input_penalty + ((((j + 1u) % P2C_MOVES) == 0u) ? coupling : (coupling + coupling));
                row[j] = p2c_reciprocal(p2c_clamp(entry, config->input_penalty, 256 * P2C_ONE));
            } else {
                unscaled[l] = p2c_saturate((((l + 1u) == j) && ((j % P2C_MOVES) != 0u)) ? (entry - coupling) : entry, 256);
                row[l] = p2c_real_mul(unscaled[l], factors[(l * P2C_UNKNOWNS) + l]);
            }
        }
    }
}

static void p2c_solve_ldl(const p2c_real_t *factors, p2c_real_t *x)
{
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        x[j] = p2c_saturate(x[j] - p2c_dot(&factors[j * P2C_UNKNOWNS], 1u, x, j), 256);
    }
    for (size_t j = P2C_UNKNOWNS; j > 0u; j--) {
        const p2c_real_t *diagonal = &factors[(j - 1u) * (P2C_UNKNOWNS + 1u)];
        const p2c_real_t later = (j < P2C_UNKNOWNS) ? p2c_dot(&diagonal[P2C_UNKNOWNS], P2C_UNKNOWNS, &x[j], P2C_UNKNOWNS - j) : 0;
        x[j - 1u] = p2c_saturate(p2c_real_mul(*diagonal, x[j - 1u]) - later, 4);
    }
}

/* A move less the same input's next one, if it has one. */
P2C_INLINE p2c_real_t p2c_minus_next(const p2c_real_t *values, size_t j)
{
    return (((j + 1u) % P2C_MOVES) == 0u) ? values[j] : (values[j] - values[j + 1u]);
}

/* One limit's part of an iteration, over-relaxed. Of an excess over the limits, `share` is removed. */
P2C_INLINE p2c_real_t p2c_project(p2c_real_t value, p2c_real_t low, p2c_real_t high, p2c_real_t share,
                                  p2c_real_t *copy, p2c_real_t *dual)
{
    const p2c_real_t wanted = (value + p2c_five_eighths(value - *copy)) + *dual;
    const p2c_real_t excess = wanted - p2c_clamp(wanted, low, high);
    *dual = (excess == 0) ? 0 : p2c_saturate((share == P2C_ONE) ? excess : p2c_real_mul(share, excess), 32);
    *copy = p2c_saturate(wanted - *dual, 32);
    return *copy - *dual;
}

/* Leaves the change to the plan. `steps` are the plan's own, from one move to the next. */
static void p2c_solve_qp(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const p2c_real_t *slopes, const p2c_real_t *outputs,
                         const p2c_real_t *errors, const p2c_real_t *steps, p2c_real_t *change)
{
    p2c_real_t factors[P2C_UNKNOWNS * P2C_UNKNOWNS];
    p2c_real_t descent[P2C_UNKNOWNS];
    p2c_real_t copies[P2C_CONSTRAINTS];
    p2c_real_t residuals[P2C_CONSTRAINTS];
    p2c_factor_ldl(config, slopes, factors);
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        descent[j] = p2c_dot(&slopes[j * P2C_ROWS], 1u, errors, P2C_COST_ROWS)
                     - p2c_real_mul(config->inputs[j / P2C_MOVES].move_weight, p2c_minus_next(steps, j));
    }
    for (size_t k = 0u; k < P2C_CONSTRAINTS; k++) {
        copies[k] = 0;
        residuals[k] = copies[k] - c->duals[k];
    }
    for (unsigned iteration = 0u; iteration < P2C_ITERATIONS; iteration++) {
        for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
            change[j] = descent[j] + p2c_real_mul(config->input_penalty, residuals[j] + p2c_minus_next(&residuals[P2C_UNKNOWNS], j));
#if P2C_SOFT
            change[j] += p2c_real_mul(config->output_penalty, p2c_slope_dot(&slopes[j * P2C_ROWS], 1u, &residuals[2u * P2C_UNKNOWNS], P2C_ROWS));
#endif
        }
        p2c_solve_ldl(factors, change);
        for (size_t i = 0u; i < P2C_MOVABLE; i++) {
            const p2c_real_t rate = p2c_rate(&config->inputs[i], c);
            p2c_real_t before = 0;
            for (size_t j = i * P2C_MOVES; j < ((i + 1u) * P2C_MOVES); j++) {
                const size_t k = P2C_UNKNOWNS + j;
                residuals[j] = p2c_project(change[j], -P2C_ONE - c->plan[j], P2C_ONE - c->plan[j], P2C_ONE, &copies[j], &c->duals[j]);
                residuals[k] = p2c_project(change[j] - before, -rate - steps[j], rate - steps[j], P2C_ONE, &copies[k], &c->duals[k]);
                before = change[j];
            }
        }
#if P2C_SOFT
        for (size_t r = 0u; r < P2C_ROWS; r++) {
            const P2C_ROM p2c_output_t *output = &config->outputs[r % P2C_OUTPUTS];
            const size_t k = (2u * P2C_UNKNOWNS) + r;
            const p2c_real_t rise = p2c_saturate(p2c_slope_dot(&slopes[r], P2C_ROWS, change, P2C_UNKNOWNS), 8);
            residuals[k] = p2c_project(rise, output->soft_low - outputs[r], output->soft_high - outputs[r], config->softness,
                                   &copies[k], &c->duals[k]);
        }
#else
        (void)outputs;
#endif
    }
}

#endif
