/* Serves an export's link on UART 0 of an MPS2 with AN386 (Cortex-M4F).
 * Nothing here or in an export needs initialised or zeroed RAM, so there is no other start-up code. */
#include "model_link.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART(offset) REGISTER(0x40004000u + (offset))

enum { DATA = 0x00, STATE = 0x04, CONTROL = 0x08, BAUD_DIVIDER = 0x10, TX_FULL = 1, RX_FULL = 2 };

static void write_byte(uint8_t byte)
{
    while (UART(STATE) & TX_FULL) {
    }
    UART(DATA) = byte;
}

static uint8_t read_byte(void)
{
    while (!(UART(STATE) & RX_FULL)) {
    }
    return (uint8_t)UART(DATA);
}

/* The FPGA's counter of the 25 MHz clock. Under QEMU it counts the host's time, and says nothing of the model.
 * On most other Cortex-M boards, use DWT->CYCCNT. */
static uint32_t cycles(void)
{
    return REGISTER(0x40028018u);
}

__attribute__((noinline)) static void serve(void)
{
    static model_link_t link;
    UART(BAUD_DIVIDER) = 217; /* 115,200 */
    UART(CONTROL) = 3;
    (void)UART(DATA); /* QEMU delivers what came early only after a read */

    model_link_init(&link, write_byte, cycles);
    for (;;) {
        model_link_receive(&link, read_byte());
    }
}

void reset(void)
{
    REGISTER(0xE000ED88u) |= 0xFu << 20; /* the FPU, for learners */
    __asm__ volatile("dsb\n\tisb");
    serve();
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*reset)(void);
} vectors = {stack_top, reset};
