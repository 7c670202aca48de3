/* For both example boards: flash at 0, and 16 kB of RAM. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K
}
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > FLASH
    .bss (NOLOAD) : { *(.bss* COMMON) } > RAM
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
ENTRY(reset)
