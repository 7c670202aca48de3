/* The harness has a section of its own, so that .text is the model and the library routines that it needs. */
SECTIONS {
    . = 0x10000;
    .harness : { KEEP(*(.harness*)) }
    . = ALIGN(16);
    .text : { *(.text .text.* .rodata .rodata.* .srodata .srodata.*) }
    . = 0x10000000;
    .data : { *(.data .data.* .sdata .sdata.* .sbss .sbss.* .bss .bss.* COMMON) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
