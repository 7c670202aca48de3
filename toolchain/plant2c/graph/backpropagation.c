/* The gradient of a loss over a batch of short runs: forwards through the steps, and then backwards.
 *
 * Each lane of a register is one run. The loss and the adjoints are nodes of the graph that
 * backpropagation.py gives, so all that is here is the order in which to compute them.
 */
#include "instructions.h"

#include <string.h>

/* The state's registers are followed by those of a sample, and then by the next state's adjoints. */
enum { FIRST_STATE = 3 };

/* The header of a program. */
typedef struct {
    int32_t state_size, sample_size, parameter_count;
    int32_t loss; /* the register of one step's part of it */
    /* Where lists of registers start. */
    int32_t parameters_at, next_state_at, state_adjoints_at, parameter_adjoints_at;
    /* Where code starts: for what depends on the parameters alone, for the step, and for its adjoints. */
    int32_t prepare_at, forward_at, backward_at;
} header_t;

static const options_t free_run = {.clamps = 1, .observes = 0};

static WIDE void gather(word_t *to, const word_t *r, const int32_t *registers, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        to[i] = r[registers[i]];
    }
}

static WIDE void step_forward(const int32_t *program, word_t *r, const word_t *state, const word_t *sample)
{
    const header_t *size = (const header_t *)program;
    memcpy(r + FIRST_STATE, state, (size_t)size->state_size * sizeof(word_t));
    memcpy(r + FIRST_STATE + size->state_size, sample, (size_t)size->sample_size * sizeof(word_t));
    (void)execute(program + size->forward_at, r, free_run);
}

/* Adds the gradient of one group of runs to `totals`, and their loss after it.
 * `states` holds the first state, and has room for one more after each step. */
static WIDE void run_group(const int32_t *program, word_t *r, int64_t steps, word_t *states,
                           const word_t *samples, word_t *totals)
{
    const header_t *size = (const header_t *)program;
    const size_t state_bytes = (size_t)size->state_size * sizeof(word_t);
    const int32_t *parameter_adjoints = program + size->parameter_adjoints_at;
    word_t *next_adjoints = r + FIRST_STATE + size->state_size + size->sample_size;

    for (int64_t k = 0; k + 1 < steps; k++) {
        step_forward(program, r, states + k * size->state_size, samples + k * size->sample_size);
        gather(states + (k + 1) * size->state_size, r, program + size->next_state_at, size->state_size);
    }
    memset(next_adjoints, 0, state_bytes);
    for (int64_t k = steps - 1; k >= 0; k--) {
        /* Computing a step again is cheaper than keeping all its registers. */
        word_t *state = states + k * size->state_size;
        step_forward(program, r, state, samples + k * size->sample_size);
        (void)execute(program + size->backward_at, r, free_run);
        for (int32_t i = 0; i < size->parameter_count; i++) {
            totals[i] += r[parameter_adjoints[i]];
        }
        totals[size->parameter_count] += r[size->loss];
        /* By way of the state, which is done with: an adjoint may be in a register of the next state's. */
        gather(state, r, program + size->state_adjoints_at, size->state_size);
        memcpy(next_adjoints, state, state_bytes);
    }
}

/* `states` is by group, step and element; `samples` likewise. `totals` is overwritten. */
WIDE void p2c_backpropagate(const int32_t *program, word_t *r, const REAL *parameters, int64_t groups,
                            int64_t steps, word_t *states, const word_t *samples, word_t *totals)
{
    const header_t *size = (const header_t *)program;
    for (int32_t i = 0; i < size->parameter_count; i++) {
        r[program[size->parameters_at + i]] = parameters[i];
    }
    (void)execute(program + size->prepare_at, r, free_run);
    memset(totals, 0, ((size_t)size->parameter_count + 1) * sizeof(word_t));
    for (int64_t group = 0; group < groups; group++) {
        run_group(program, r, steps, states + group * steps * size->state_size,
                  samples + group * steps * size->sample_size, totals);
    }
}
