/* Serves an export's link on the UART of a BBC micro:bit (nRF51, Cortex-M0). It has no cycle counter.
 * Nothing here or in an export needs initialised or zeroed RAM, so there is no other start-up code. */
#include "model_link.h"

#define UART(offset) (*(volatile uint32_t *)(0x40002000u + (offset)))

enum { START_RX = 0x000, START_TX = 0x008, RX_READY = 0x108, TX_READY = 0x11C, ENABLE = 0x500 };
enum { TX_PIN = 0x50C, RX_PIN = 0x514, RX_DATA = 0x518, TX_DATA = 0x51C, BAUD_RATE = 0x524 };

static void write_byte(uint8_t byte)
{
    UART(TX_READY) = 0;
    UART(TX_DATA) = byte;
    while (!UART(TX_READY)) {
    }
}

static uint8_t read_byte(void)
{
    while (!UART(RX_READY)) {
    }
    UART(RX_READY) = 0;
    return (uint8_t)UART(RX_DATA);
}

void reset(void)
{
    static model_link_t link;
    UART(TX_PIN) = 24;
    UART(RX_PIN) = 25;
    UART(BAUD_RATE) = 0x01D7E000; /* 115,200 */
    UART(ENABLE) = 4;
    UART(START_RX) = 1;
    UART(START_TX) = 1;

    model_link_init(&link, write_byte, NULL);
    for (;;) {
        model_link_receive(&link, read_byte());
    }
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*reset)(void);
} vectors = {stack_top, reset};
