/* A constant matrix times a vector, in high words, for the models that plant2c generates.
 *
 * Nothing here checks for overflow: plant2c has proved that its models cause none.
 */
#ifndef P2C_MATRIX_H
#define P2C_MATRIX_H

#include "p2c_fixed.h"

#define P2C_MATRIX_VERSION 1

/* Each row of the matrix begins with its bias. */
P2C_SHARED void p2c_matrix(const P2C_ROM int32_t *matrix, size_t rows, const int32_t *vector, size_t columns,
                           int32_t *sums)
{
    for (size_t r = 0u; r < rows; r++) {
        const P2C_ROM int32_t *row = &matrix[r * (columns + 1u)];
        int32_t sum = row[0];
        P2C_ROLLED
        for (size_t c = 0u; c < columns; c++) {
            sum = p2c_add_high(sum, row[c + 1u], vector[c]);
        }
        sums[r] = sum;
    }
}

#endif
