/* Predicts how the simulated heater warms at 60% drive, with the export that docs/tutorial.md makes. */
#include <stdio.h>

#include "heater_units.h"

int main(void)
{
    heater_state_t state;
    heater_signal_t drive = heater_encode_u_int(0, 0);
    heater_signal_t temperature = heater_encode_y_int(0, 22);
    heater_init_at(&state, &drive, &temperature);

    drive = heater_encode_u_int(0, 60);
    for (int second = 1; second <= 200; second++) {
        const heater_status_t status = heater_step(&state, &drive, &temperature);
        if ((status & (HEATER_INPUT_CLAMPED | HEATER_OUTPUT_SATURATED)) != 0u) {
            return 1; /* the prediction is not to be trusted */
        }
        if (second % 40 == 0) {
            printf("after %3d s: %.1f C\n", second, heater_decode_y(0, temperature));
        }
    }
    return 0;
}
