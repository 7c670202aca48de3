/* Runs the virtual sensor of docs/virtual-sensor.md against a simulated motor, whose fan slows after an hour. */
#include <stdio.h>
#include <stdlib.h>

#include "motor_estimator.h"
#include "motor_units.h"

enum { CASE = 0, WINDING = 1, SAMPLE_SECONDS = 5 };

static double winding = 70.0; /* the motor is already hot, and the estimator is not told */
static double casing = 50.0;

static void run_motor(double amperes, double cooling)
{
    for (int tenth = 0; tenth < 10 * SAMPLE_SECONDS; tenth++) {
        const double difference = winding - casing;
        winding += (0.008 * amperes * amperes - difference / 60.0) / 10.0;
        casing += (difference / 180.0 - cooling * (casing - 22.0) / 240.0) / 10.0;
    }
}

static double read_case(void)
{
    return casing + 0.35 * ((double)rand() / RAND_MAX - 0.5);
}

int main(void)
{
    motor_estimator_t estimator;
    motor_estimator_init(&estimator);

    for (int second = 0; second <= 4800; second += SAMPLE_SECONDS) {
        const double amperes = (second % 500 < 200) ? 8.0 : 4.0;
        const motor_signal_t u[] = {motor_encode_u(0, amperes)};
        const motor_signal_t measured[] = {motor_encode_y(CASE, read_case()), MOTOR_MISSING};
        motor_signal_t y[MOTOR_N_OUTPUTS];
        const motor_status_t status = motor_estimate(&estimator, u, measured, y);

        if (second == 60 || second % 1200 == 0) {
            motor_signal_t low[MOTOR_N_OUTPUTS];
            motor_signal_t high[MOTOR_N_OUTPUTS];
            motor_estimator_band(&estimator, low, high);
            printf("%4d s: %.1f C, from %.1f to %.1f; truly %.1f%s\n", second, motor_decode_y(WINDING, y[WINDING]),
                   motor_decode_y(WINDING, low[WINDING]), motor_decode_y(WINDING, high[WINDING]), winding,
                   ((status & MOTOR_ALARM) != 0u) ? ", ALARM" : "");
        }
        run_motor(amperes, (second < 3600) ? 1.0 : 0.8);
    }
    return 0;
}
