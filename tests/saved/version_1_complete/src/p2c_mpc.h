/* Predictive control: one Gauss-Newton step, solved by a fixed number of ADMM iterations, for each sample.
 *
 * It is included once by a generated source, which first defines the P2C_ sizes, the types and p2c_model_step.
 * Inputs are scaled so that their limits are -1 and 1. Those limits are applied last, to the words, and hold
 * whatever the solver did.
 */
#ifndef P2C_MPC_H
#define P2C_MPC_H

#include <stdbool.h>

#define P2C_MPC_VERSION 1

#define P2C_UNKNOWNS (P2C_MOVABLE * P2C_MOVES) /* by input, and then in time */
#define P2C_COSTED (P2C_SAMPLES * P2C_OUTPUTS)
#define P2C_ROWS (P2C_COSTED + (P2C_GUARDS * P2C_OUTPUTS)) /* at a guard, only the outputs' limits count */
#define P2C_LIMITS ((2u * P2C_UNKNOWNS) + (P2C_SOFT * P2C_ROWS)) /* the box, the rates, and the outputs */

#include "p2c_real.h"

#define P2C_SATURATED 0x028u /* an output or a state */
#define P2C_MEASUREMENT_CLAMPED 0x010u
#define P2C_BREACH_PREDICTED 0x100u
#define P2C_RATE_OVERRIDDEN 0x200u
#define P2C_SETPOINT_CLAMPED 0x400u

typedef struct {
    uint8_t channel;
    int32_t centre; /* this and the next four are words */
    int32_t low;
    int32_t high;
    int32_t rate;
    int32_t probe;
    p2c_scale_t to_real;
    p2c_scale_t to_word;
    p2c_real_t real_rate;
    p2c_real_t move_weight;
    p2c_real_t steep_low; /* between these the gain is over half of its highest */
    p2c_real_t steep_high;
    p2c_real_t pivot;
    p2c_real_t push[P2C_OUTPUTS]; /* from each bias, to keep the model of an integrating plant beside it */
} p2c_input_t;

typedef struct {
    int32_t centre; /* this and the next two are words */
    int32_t low;
    int32_t high;
    p2c_scale_t to_real;
    p2c_scale_t to_slope;
    p2c_real_t soft_low;
    p2c_real_t soft_high;
} p2c_output_t;

typedef struct {
    p2c_input_t inputs[P2C_MOVABLE];
    p2c_output_t outputs[P2C_OUTPUTS];
    p2c_real_t input_penalty;
    p2c_real_t output_penalty;
    p2c_real_t softness;
    p2c_real_t bias_gain;
    p2c_real_t load_gain;
#if P2C_GUARDS > 0u
    uint16_t guards[P2C_GUARDS]; /* early times between the samples, in order */
#endif
    p2c_real_t usual_slopes[P2C_UNKNOWNS * P2C_ROWS]; /* where the gain is typical */
} p2c_config_t;

/* The model runs beside the plant on the same inputs, and the bias follows what it gets wrong. */
static void p2c_estimate(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *y)
{
#if P2C_LEAD /* the coming output does not depend on the coming move */
    p2c_model_t copy = c->model;
    (void)p2c_model_step(&copy, c->fed, c->predicted);
#endif
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        const P2C_ROM p2c_output_t *output = &config->outputs[o];
        const p2c_real_t error = p2c_real(p2c_word_within(y[o], output->low, output->high), c->predicted[o], output->to_real);
        c->bias[o] = p2c_held(c->bias[o] + p2c_by(config->bias_gain, error - c->bias[o]), 32);
    }
}

static uint16_t p2c_follow(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *u)
{
    for (size_t i = 0u; i < P2C_INPUTS; i++) {
        c->fed[i] = u[i];
    }
    for (size_t i = 0u; i < P2C_MOVABLE; i++) {
        const P2C_ROM p2c_input_t *input = &config->inputs[i];
        p2c_real_t push = 0;
        for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
            push = p2c_held(push + p2c_by(input->push[o], c->bias[o]), 1);
        }
        c->load[i] = p2c_held(c->load[i] + p2c_by(config->load_gain, push), 2);
        c->last[i] = u[input->channel];
        c->fed[input->channel] = p2c_moved(c->last[i], c->load[i] + push, input->to_word);
    }
    return p2c_model_step(&c->model, c->fed, c->predicted);
}

/* The outputs at every P2C_STRIDE-th sample after the dead time, and then at the guards. The last move is held. */
static uint16_t p2c_roll(const P2C_ROM p2c_config_t *config, const p2c_controller_t *c, const int32_t *moves, int32_t *ys)
{
    p2c_model_t copy = c->model;
    size_t move = 0u;
    uint16_t status = 0u;
#if P2C_GUARDS > 0u
    size_t guard = 0u;
    size_t now = 0u;
#else
    (void)config;
#endif
    for (size_t sample = 0u; sample < P2C_SAMPLES; sample++) {
        int32_t *y = &ys[sample * P2C_OUTPUTS];
        for (size_t left = P2C_STRIDE + ((sample == 0u) ? P2C_DELAY : 0u); left > 0u; left--) {
            status |= p2c_model_step(&copy, &moves[move * P2C_INPUTS], y);
            move += ((move + 1u) < P2C_MOVES) ? 1u : 0u;
#if P2C_GUARDS > 0u
            if ((guard < P2C_GUARDS) && (now == config->guards[guard])) {
                for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
                    ys[P2C_COSTED + (guard * P2C_OUTPUTS) + o] = y[o];
                }
                guard++;
            }
            now++;
#endif
        }
    }
    return status;
}

/* In a dead zone or a saturation, and at a clamp, the model shows next to no slope, and the input would stay put
 * for ever. The usual slopes then stand in. */
static void p2c_unblind(const P2C_ROM p2c_config_t *config, size_t input, uint16_t stopped, p2c_real_t *slopes)
{
    const size_t end = (input + 1u) * P2C_MOVES * P2C_ROWS;
    p2c_real_t usual = 0;
    p2c_real_t found = 0;
    for (size_t r = 0u; r < P2C_COSTED; r++) {
        const size_t k = (end - P2C_ROWS) + r; /* by the move that is held */
        const bool is_negative = config->usual_slopes[k] < 0;
        usual += is_negative ? -config->usual_slopes[k] : config->usual_slopes[k];
        found += is_negative ? -slopes[k] : slopes[k];
    }
    if ((stopped != 0u) || ((found < p2c_by(P2C_ONE / 16, usual)) && (-found < p2c_by(P2C_ONE / 4, usual)))) {
        for (size_t k = input * P2C_MOVES * P2C_ROWS; k < end; k++) {
            slopes[k] = config->usual_slopes[k];
        }
    }
}

/* The plan's outputs, and their slopes by each move: short secants, towards the middle of the box. */
static void p2c_predict(const P2C_ROM p2c_config_t *config, const p2c_controller_t *c, const int32_t *u, p2c_real_t *outputs,
                        p2c_real_t *slopes)
{
    int32_t moves[P2C_MOVES * P2C_INPUTS];
    int32_t planned[P2C_ROWS];
    int32_t probed[P2C_ROWS];
    for (size_t k = 0u; k < (P2C_MOVES * P2C_INPUTS); k++) {
        moves[k] = u[k % P2C_INPUTS];
    }
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        const P2C_ROM p2c_input_t *input = &config->inputs[j / P2C_MOVES];
        const p2c_real_t loaded = c->plan[j] + c->load[j / P2C_MOVES];
        moves[((j % P2C_MOVES) * P2C_INPUTS) + input->channel] = p2c_moved(input->centre, loaded, input->to_word);
    }
    const uint16_t stopped = p2c_roll(config, c, moves, planned) & P2C_SATURATED;
    for (size_t r = 0u; r < P2C_ROWS; r++) {
        const P2C_ROM p2c_output_t *output = &config->outputs[r % P2C_OUTPUTS];
        outputs[r] = p2c_real(planned[r], output->centre, output->to_real) + c->bias[r % P2C_OUTPUTS];
    }
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        const P2C_ROM p2c_input_t *input = &config->inputs[j / P2C_MOVES];
        int32_t *move = &moves[((j % P2C_MOVES) * P2C_INPUTS) + input->channel];
        const int32_t kept = *move;
        const int32_t *higher = (c->plan[j] > 0) ? planned : probed;
        const int32_t *lower = (c->plan[j] > 0) ? probed : planned;
        *move = p2c_word((int64_t)kept + ((c->plan[j] > 0) ? -input->probe : input->probe));
        (void)p2c_roll(config, c, moves, probed);
        *move = kept;
        for (size_t r = 0u; r < P2C_ROWS; r++) {
            slopes[(j * P2C_ROWS) + r] = p2c_held(p2c_real(higher[r], lower[r], config->outputs[r % P2C_OUTPUTS].to_slope), 8);
        }
    }
    for (size_t i = 0u; i < P2C_MOVABLE; i++) {
        p2c_unblind(config, i, stopped, slopes);
    }
}

/* The system's matrix as L D L'. Below the diagonal is L, and on it the inverse of D. */
static void p2c_factor(const P2C_ROM p2c_config_t *config, const p2c_real_t *slopes, p2c_real_t *factors)
{
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        const p2c_real_t coupling = config->inputs[j / P2C_MOVES].move_weight + config->input_penalty;
        p2c_real_t *row = &factors[j * P2C_UNKNOWNS];
        p2c_real_t unscaled[P2C_UNKNOWNS]; /* this row of L D */
        for (size_t l = 0u; l <= j; l++) {
            const p2c_real_t gram = p2c_slope_dot(&slopes[j * P2C_ROWS], 1u, &slopes[l * P2C_ROWS], P2C_COSTED);
            p2c_real_t entry = p2c_by(P2C_ONE + config->output_penalty, gram);
#if P2C_GUARDS > 0u
            const p2c_real_t *guarded = &slopes[P2C_COSTED];
            entry += p2c_by(config->output_penalty,
                            p2c_slope_dot(&guarded[j * P2C_ROWS], 1u, &guarded[l * P2C_ROWS], P2C_ROWS - P2C_COSTED));
#endif
            entry -= p2c_dot(unscaled, 1u, &factors[l * P2C_UNKNOWNS], l);
            if (l == j) {
                entry += config->input_penalty + ((((j + 1u) % P2C_MOVES) == 0u) ? coupling : (coupling + coupling));
                row[j] = p2c_inverse(p2c_within(entry, config->input_penalty, 256 * P2C_ONE));
            } else {
                unscaled[l] = p2c_held((((l + 1u) == j) && ((j % P2C_MOVES) != 0u)) ? (entry - coupling) : entry, 256);
                row[l] = p2c_by(unscaled[l], factors[(l * P2C_UNKNOWNS) + l]);
            }
        }
    }
}

static void p2c_solve(const p2c_real_t *factors, p2c_real_t *x)
{
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        x[j] = p2c_held(x[j] - p2c_dot(&factors[j * P2C_UNKNOWNS], 1u, x, j), 256);
    }
    for (size_t j = P2C_UNKNOWNS; j > 0u; j--) {
        const p2c_real_t *diagonal = &factors[(j - 1u) * (P2C_UNKNOWNS + 1u)];
        const p2c_real_t later = (j < P2C_UNKNOWNS) ? p2c_dot(&diagonal[P2C_UNKNOWNS], P2C_UNKNOWNS, &x[j], P2C_UNKNOWNS - j) : 0;
        x[j - 1u] = p2c_held(p2c_by(*diagonal, x[j - 1u]) - later, 4);
    }
}

/* A move less the same input's next one, if it has one. */
P2C_INLINE p2c_real_t p2c_less_next(const p2c_real_t *values, size_t j)
{
    return (((j + 1u) % P2C_MOVES) == 0u) ? values[j] : (values[j] - values[j + 1u]);
}

/* One limit's part of an iteration, over-relaxed. Of an excess over the limits, `share` is removed. */
P2C_INLINE p2c_real_t p2c_project(p2c_real_t value, p2c_real_t low, p2c_real_t high, p2c_real_t share,
                                  p2c_real_t *copy, p2c_real_t *dual)
{
    const p2c_real_t wanted = (value + p2c_five_eighths(value - *copy)) + *dual;
    const p2c_real_t excess = wanted - p2c_within(wanted, low, high);
    *dual = (excess == 0) ? 0 : p2c_held((share == P2C_ONE) ? excess : p2c_by(share, excess), 32);
    *copy = p2c_held(wanted - *dual, 32);
    return *copy - *dual;
}

/* Leaves the change to the plan. `steps` are the plan's own, from one move to the next. */
static void p2c_improve(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const p2c_real_t *slopes, const p2c_real_t *outputs,
                        const p2c_real_t *errors, const p2c_real_t *steps, p2c_real_t *change)
{
    p2c_real_t factors[P2C_UNKNOWNS * P2C_UNKNOWNS];
    p2c_real_t descent[P2C_UNKNOWNS];
    p2c_real_t copies[P2C_LIMITS];
    p2c_real_t pulls[P2C_LIMITS];
    p2c_factor(config, slopes, factors);
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        descent[j] = p2c_dot(&slopes[j * P2C_ROWS], 1u, errors, P2C_COSTED)
                     - p2c_by(config->inputs[j / P2C_MOVES].move_weight, p2c_less_next(steps, j));
    }
    for (size_t k = 0u; k < P2C_LIMITS; k++) {
        copies[k] = 0;
        pulls[k] = copies[k] - c->duals[k];
    }
    for (unsigned iteration = 0u; iteration < P2C_ITERATIONS; iteration++) {
        for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
            change[j] = descent[j] + p2c_by(config->input_penalty, pulls[j] + p2c_less_next(&pulls[P2C_UNKNOWNS], j));
#if P2C_SOFT
            change[j] += p2c_by(config->output_penalty, p2c_slope_dot(&slopes[j * P2C_ROWS], 1u, &pulls[2u * P2C_UNKNOWNS], P2C_ROWS));
#endif
        }
        p2c_solve(factors, change);
        for (size_t i = 0u; i < P2C_MOVABLE; i++) {
            const p2c_real_t rate = config->inputs[i].real_rate;
            p2c_real_t before = 0;
            for (size_t j = i * P2C_MOVES; j < ((i + 1u) * P2C_MOVES); j++) {
                const size_t k = P2C_UNKNOWNS + j;
                pulls[j] = p2c_project(change[j], -P2C_ONE - c->plan[j], P2C_ONE - c->plan[j], P2C_ONE, &copies[j], &c->duals[j]);
                pulls[k] = p2c_project(change[j] - before, -rate - steps[j], rate - steps[j], P2C_ONE, &copies[k], &c->duals[k]);
                before = change[j];
            }
        }
#if P2C_SOFT
        for (size_t r = 0u; r < P2C_ROWS; r++) {
            const P2C_ROM p2c_output_t *output = &config->outputs[r % P2C_OUTPUTS];
            const size_t k = (2u * P2C_UNKNOWNS) + r;
            const p2c_real_t rise = p2c_held(p2c_slope_dot(&slopes[r], P2C_ROWS, change, P2C_UNKNOWNS), 8);
            pulls[k] = p2c_project(rise, output->soft_low - outputs[r], output->soft_high - outputs[r], config->softness,
                                   &copies[k], &c->duals[k]);
        }
#else
        (void)outputs;
#endif
    }
}

static p2c_real_t p2c_last_move(const P2C_ROM p2c_input_t *input, int32_t word)
{
    return p2c_held(p2c_real(word, input->centre, input->to_real), 1);
}

/* A step from where the gain is low overshoots, and on an S-shaped curve it would swing to and fro for ever. So it
 * stops in the middle of the steep part, from where steps fall short instead. */
static p2c_real_t p2c_stepped(const P2C_ROM p2c_input_t *input, p2c_real_t move, p2c_real_t change)
{
    const p2c_real_t low = (move > input->steep_high) ? input->pivot : -P2C_ONE;
    const p2c_real_t high = (move < input->steep_low) ? input->pivot : P2C_ONE;
    return p2c_within(move + change, low, high);
}

static uint16_t p2c_control(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *y,
                            const int32_t *setpoint, int32_t *u)
{
    p2c_real_t slopes[P2C_UNKNOWNS * P2C_ROWS];
    p2c_real_t outputs[P2C_ROWS];
    p2c_real_t errors[P2C_COSTED];
    p2c_real_t steps[P2C_UNKNOWNS];
    p2c_real_t change[P2C_UNKNOWNS];
    uint16_t status = 0u;

    p2c_estimate(config, c, y);
    for (size_t i = 0u; i < P2C_MOVABLE; i++) {
        p2c_real_t before = p2c_last_move(&config->inputs[i], c->last[i]);
        for (size_t j = i * P2C_MOVES; j < ((i + 1u) * P2C_MOVES); j++) {
            steps[j] = c->plan[j] - before;
            before = c->plan[j];
        }
    }
    int32_t given[P2C_INPUTS]; /* only the disturbances are read from u */
    for (size_t i = 0u; i < P2C_INPUTS; i++) {
        given[i] = (((P2C_DISTURBANCES >> i) & 1u) != 0u) ? u[i] : 0;
    }
    p2c_predict(config, c, given, outputs, slopes);
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        const P2C_ROM p2c_output_t *output = &config->outputs[o];
        const int32_t wanted = p2c_word_within(setpoint[o], output->low, output->high);
        const p2c_real_t target = p2c_real(wanted, output->centre, output->to_real);
        status |= (wanted == setpoint[o]) ? 0u : P2C_SETPOINT_CLAMPED;
        status |= ((y[o] < output->low) || (y[o] > output->high)) ? P2C_MEASUREMENT_CLAMPED : 0u;
        for (size_t r = o; r < P2C_COSTED; r += P2C_OUTPUTS) {
            errors[r] = target - outputs[r];
        }
    }
    p2c_improve(config, c, slopes, outputs, errors, steps, change);

    for (size_t i = 0u; i < P2C_MOVABLE; i++) {
        const P2C_ROM p2c_input_t *input = &config->inputs[i];
        p2c_real_t *plan = &c->plan[i * P2C_MOVES];
        p2c_real_t before = p2c_last_move(input, c->last[i]);
        p2c_real_t *own = &change[i * P2C_MOVES];
        for (size_t t = 0u; t < P2C_MOVES; t++) {
            const p2c_real_t wanted = p2c_stepped(input, plan[t], own[t]);
            before = p2c_within(wanted, before - input->real_rate, before + input->real_rate);
            own[t] = before - plan[t];
            plan[t] = before;
        }
        const int32_t lowest = p2c_word((int64_t)c->last[i] - input->rate);
        const int32_t highest = p2c_word((int64_t)c->last[i] + input->rate);
        const int32_t paced = p2c_word_within(p2c_moved(input->centre, plan[0], input->to_word), lowest, highest);
        u[input->channel] = p2c_word_within(paced, input->low, input->high);
        status |= ((u[input->channel] < lowest) || (u[input->channel] > highest)) ? P2C_RATE_OVERRIDDEN : 0u;
        for (size_t t = 1u; t < P2C_MOVES; t++) {
            plan[t - 1u] = plan[t];
        }
    }
#if P2C_SOFT
    for (size_t r = 0u; r < P2C_ROWS; r++) {
        const P2C_ROM p2c_output_t *output = &config->outputs[r % P2C_OUTPUTS];
        const p2c_real_t expected = outputs[r] + p2c_dot(&slopes[r], P2C_ROWS, change, P2C_UNKNOWNS);
        status |= ((expected < output->soft_low) || (expected > output->soft_high)) ? P2C_BREACH_PREDICTED : 0u;
    }
#endif
    return status | p2c_follow(config, c, u);
}

/* The model's state has been set. Let it and the estimates come to rest, so that the first moves make no bump. */
static void p2c_settle(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *u, const int32_t *y)
{
    for (size_t j = 0u; j < P2C_UNKNOWNS; j++) {
        const P2C_ROM p2c_input_t *input = &config->inputs[j / P2C_MOVES];
        c->plan[j] = p2c_last_move(input, u[input->channel]);
        c->load[j / P2C_MOVES] = 0;
    }
    for (size_t k = 0u; k < P2C_LIMITS; k++) {
        c->duals[k] = 0;
    }
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        c->bias[o] = 0;
    }
    for (unsigned sample = 0u; sample < P2C_SETTLING; sample++) {
        (void)p2c_follow(config, c, u);
        p2c_estimate(config, c, y);
    }
}

#endif
