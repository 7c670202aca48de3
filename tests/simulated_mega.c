/* An Arduino Mega in simavr, just after its reset pin was pulsed, for test_arduino.py.
 *
 * Its argument is the image of the flash. Each line that it reads holds a byte for the board to receive, or -1,
 * and a number of microseconds to run for. It answers on standard error, since simavr prints on standard output,
 * with a line of what the board sent, in hexadecimal.
 */
#include <stdio.h>

#include <avr_uart.h>
#include <sim_avr.h>

enum { BOOTLOADER = 0x3E000, MCUSR = 0x54, EXTERNAL_RESET = 2, CYCLES_PER_MICROSECOND = 16 };

static void on_output(avr_irq_t *irq, uint32_t value, void *unused)
{
    fprintf(stderr, "%02x", value);
}

int main(int count, char **arguments)
{
    avr_t *avr = avr_make_mcu_by_name("atmega2560");
    avr_init(avr);
    avr->frequency = CYCLES_PER_MICROSECOND * 1000000;
    if (fread(avr->flash, 1, avr->flashend + 1, fopen(arguments[1], "rb")) <= BOOTLOADER) {
        return 1;
    }
    avr->codeend = avr->flashend;
    avr->pc = BOOTLOADER;
    avr->data[MCUSR] = EXTERNAL_RESET;

    uint32_t no_flags = 0; /* or the UART would print, and sleep in real time */
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &no_flags);
    avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), on_output, NULL);

    int byte;
    long microseconds;
    while (scanf("%d %ld", &byte, &microseconds) == 2) {
        if (byte >= 0) {
            avr_raise_irq(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT), (uint32_t)byte);
        }
        const avr_cycle_count_t end = avr->cycle + microseconds * CYCLES_PER_MICROSECOND;
        while (avr->cycle < end) {
            if (avr_run(avr) == cpu_Crashed) {
                return 1;
            }
        }
        fprintf(stderr, "\n");
    }
    return 0;
}
