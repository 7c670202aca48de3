/* What a controller knows of its plant. The model runs beside the plant on the same inputs, and a bias follows what
 * it gets wrong. While a measurement is missing, its bias stands still.
 */
#ifndef P2C_TRACKER_H
#define P2C_TRACKER_H

#include "p2c_problem.h"

#define P2C_TRACKER_VERSION 1

#define P2C_MEASUREMENT_CLAMPED 0x0010u
#define P2C_SIGNAL_MISSING 0x0800u

/* Make `predicted` the model's output at the time of the coming measurement. */
static void p2c_predict_measurement(p2c_controller_t *c)
{
#if P2C_LEAD /* the coming output does not depend on the coming move */
    p2c_model_t copy;
    copy = c->model; /* SDCC cannot initialise a structure from another */
    (void)p2c_model_step(&copy, c->fed, c->predicted);
#else
    (void)c;
#endif
}

/* The measurement if it was believed, and otherwise what it should have been. */
static int32_t p2c_expected(const p2c_controller_t *c, size_t o)
{
    return p2c_saturate_word((int64_t)c->predicted[o] + c->offset[o]);
}

static bool p2c_believes(const P2C_ROM p2c_gate_t *gate, p2c_controller_t *c, size_t o, int32_t reading)
{
#if P2C_INTEGRATES /* it can rest anywhere, so only the training range can vouch for a first measurement */
    if (c->believed[o] == P2C_NO_READING) {
        int32_t nearest = p2c_clamp_word(reading, gate->familiar_low, gate->familiar_high);
        const bool is_believed = p2c_screen(gate, reading, nearest, &nearest, &c->suspect[o]);
        c->believed[o] = is_believed ? reading : P2C_NO_READING;
        return is_believed;
    }
#endif
    return p2c_screen(gate, reading, p2c_expected(c, o), &c->believed[o], &c->suspect[o]);
}

/* Screen the measurements, and count the samples for which each has been missing. */
static uint16_t p2c_measure(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *y)
{
    uint16_t status = 0u;
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        const P2C_ROM p2c_output_t *output = &config->outputs[o];
        if (p2c_believes(&output->gate, c, o, y[o])) {
            c->offset[o] = p2c_saturate_word((int64_t)y[o] - c->predicted[o]);
            c->missing_for[o] = 0u;
            status |= ((y[o] < output->low) || (y[o] > output->high)) ? P2C_MEASUREMENT_CLAMPED : 0u;
        } else {
            if (c->missing_for[o] < P2C_FAULT_SAMPLES) {
                c->missing_for[o]++;
            }
            status |= P2C_SIGNAL_MISSING;
        }
    }
    return status;
}

static bool p2c_has_lasting_fault(const P2C_ROM p2c_config_t *config, const p2c_controller_t *c)
{
    bool has_fault = false;
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        has_fault = has_fault || (config->outputs[o].is_needed && (c->missing_for[o] >= P2C_FAULT_SAMPLES));
    }
    return has_fault;
}

/* Move each bias by this share of the way to the model's error. */
static void p2c_update_bias(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, p2c_real_t gain)
{
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        if (c->missing_for[o] == 0u) {
            const P2C_ROM p2c_output_t *output = &config->outputs[o];
            const int32_t measured = p2c_clamp_word(c->believed[o], output->low, output->high);
            const p2c_real_t error = p2c_real_of_words(measured, c->predicted[o], &output->to_real);
            c->bias[o] = p2c_saturate(c->bias[o] + p2c_real_mul(gain, error - c->bias[o]), 32);
        }
    }
}

/* Catch up with the plant at once, when its sensors come back after a failsafe. */
static void p2c_resynchronise(const P2C_ROM p2c_config_t *config, p2c_controller_t *c)
{
#if P2C_INTEGRATES /* the model has drifted, and pulling it back would pass for a load */
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        const int32_t expected = p2c_expected(c, o);
        c->predicted[o] = p2c_clamp_word(expected, config->outputs[o].low, config->outputs[o].high);
        c->offset[o] = p2c_saturate_word((int64_t)expected - c->predicted[o]);
        c->bias[o] = 0;
    }
    p2c_model_init_at(&c->model, c->fed, c->predicted);
#else
    p2c_update_bias(config, c, P2C_ONE);
#endif
}

/* Advance the model on the inputs that the plant gets. An integrating one is held beside the plant by a PI loop,
 * whose integral is the unmeasured load. */
static uint16_t p2c_advance_model(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *u)
{
    for (size_t i = 0u; i < P2C_INPUTS; i++) {
        c->fed[i] = u[i];
    }
    for (size_t i = 0u; i < P2C_MOVABLE; i++) {
        const P2C_ROM p2c_input_t *input = &config->inputs[i];
        c->last[i] = u[input->channel];
#if P2C_INTEGRATES
        p2c_real_t injection = 0;
        for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
            if (c->missing_for[o] == 0u) {
                injection = p2c_saturate(injection + p2c_real_mul(input->injection_gains[o], c->bias[o]), 1);
            }
        }
        c->load[i] = p2c_saturate(c->load[i] + p2c_real_mul(config->load_gain, injection), 2);
        c->fed[input->channel] = p2c_add_to_word(c->last[i], c->load[i] + injection, &input->to_word);
#endif
    }
    return p2c_model_step(&c->model, c->fed, c->predicted);
}

/* Let the model and the estimates come to rest beside a plant that rests at u and y. */
static void p2c_settle(const P2C_ROM p2c_config_t *config, p2c_controller_t *c, const int32_t *u, const int32_t *y)
{
    for (size_t i = 0u; i < P2C_MOVABLE; i++) {
        c->load[i] = 0;
    }
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        const P2C_ROM p2c_output_t *output = &config->outputs[o];
        c->predicted[o] = (y[o] == P2C_NO_READING) ? output->centre : p2c_clamp_word(y[o], output->low, output->high);
        c->believed[o] = P2C_NO_READING;
        c->suspect[o] = P2C_NO_READING;
        c->offset[o] = 0;
        c->missing_for[o] = 0u;
        c->bias[o] = 0;
    }
    p2c_model_init_at(&c->model, u, c->predicted);
    for (unsigned sample = 0u; sample < P2C_SETTLING; sample++) {
        (void)p2c_advance_model(config, c, u);
#if P2C_INTEGRATES
        p2c_predict_measurement(c);
        (void)p2c_measure(config, c, y);
        p2c_update_bias(config, c, config->bias_gain);
#endif
    }
#if !P2C_INTEGRATES /* an unfamiliar measurement must agree with where the model rests */
    p2c_predict_measurement(c);
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        c->believed[o] = p2c_is_familiar(&config->outputs[o].gate, y[o]) ? y[o] : c->predicted[o];
    }
    (void)p2c_measure(config, c, y);
    p2c_update_bias(config, c, P2C_ONE);
#endif
    /* With nothing to go on, the controller begins in failsafe. A reading that is only doubtful gets time to move. */
    for (size_t o = 0u; o < P2C_OUTPUTS; o++) {
        const bool is_dead = (c->missing_for[o] > 0u) && !p2c_is_possible(&config->outputs[o].gate, y[o]);
        c->missing_for[o] = is_dead ? P2C_FAULT_SAMPLES : 0u;
    }
}

#endif
