// Serves an export's link on the serial port. Copy the export folder into your Arduino libraries folder first.
#include <model_link.h>

static model_link_t board;

static void writeByte(uint8_t byte) {
  Serial.write(byte);
}

static uint32_t cycles() {
  return micros() * (F_CPU / 1000000UL);  // on an Uno, in steps of 64
}

void setup() {
  Serial.begin(115200);
  model_link_init(&board, writeByte, cycles);
}

void loop() {
  while (Serial.available()) {
    model_link_receive(&board, (uint8_t)Serial.read());
  }
}
