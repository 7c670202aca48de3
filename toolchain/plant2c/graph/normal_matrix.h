/* Adds up J^T J as the rows of J arrive, so that they never leave the processor's cache. */
#ifndef P2C_NORMAL_MATRIX_H
#define P2C_NORMAL_MATRIX_H

#include "instructions.h"

/* The rows that wait to be added together. simulate.py makes room for them. */
enum { WAITING_ROWS = 32 };

/* A tile of the matrix is as large as stays in the processor's registers. */
#ifdef __AVX512F__
enum { TILE_HEIGHT = 8, TILE_BLOCKS = 2 };
#else
enum { TILE_HEIGHT = 4, TILE_BLOCKS = 1 };
#endif

typedef struct {
    block_t *matrix; /* square; only the blocks on and above its diagonal are written */
    block_t *rows;
    ptrdiff_t blocks; /* in a row of either */
    ptrdiff_t waiting;
} normal_matrix_t;

static INLINE WIDE void add_tile(const normal_matrix_t *n, ptrdiff_t top, ptrdiff_t left, int width)
{
#pragma STDC FP_CONTRACT ON
    block_t sums[TILE_HEIGHT][TILE_BLOCKS] = {{0}};
    for (ptrdiff_t k = 0; k < n->waiting; k++) {
        const block_t *row = n->rows + k * n->blocks;
        const double *numbers = (const double *)row;
        for (int i = 0; i < TILE_HEIGHT; i++) {
            for (int j = 0; j < width; j++) {
                sums[i][j] += numbers[top + i] * row[left + j];
            }
        }
    }
    for (int i = 0; i < TILE_HEIGHT; i++) {
        for (int j = 0; j < width; j++) {
            n->matrix[(top + i) * n->blocks + left + j] += sums[i][j];
        }
    }
}

static WIDE void add_waiting_rows(normal_matrix_t *n)
{
    const normal_matrix_t now = *n;
    for (ptrdiff_t top = 0; top < now.blocks * BLOCK; top += TILE_HEIGHT) {
        ptrdiff_t left = top / BLOCK;
        for (; left + TILE_BLOCKS <= now.blocks; left += TILE_BLOCKS) {
            add_tile(&now, top, left, TILE_BLOCKS);
        }
        for (; left < now.blocks; left++) {
            add_tile(&now, top, left, 1);
        }
    }
    n->waiting = 0;
}

/* A row's last number is spare. With the residual there, the matrix's last column is J^T r. */
static INLINE WIDE void add_row(normal_matrix_t *n, const block_t *row, double residual, double weight)
{
    block_t *weighted = n->rows + n->waiting * n->blocks;
    for (ptrdiff_t block = 0; block < n->blocks; block++) {
        weighted[block] = weight * row[block];
    }
    weighted[n->blocks - 1][BLOCK - 1] = weight * residual;
    if (++n->waiting == WAITING_ROWS) {
        add_waiting_rows(n);
    }
}

#endif
