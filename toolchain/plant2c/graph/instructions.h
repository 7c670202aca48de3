/* The instructions that compute a real graph's nodes. assembler.py writes them.
 *
 * They know nothing of derivatives, which are nodes like any other. The compiler's command line gives
 *   REAL       the type of a number;
 *   LANES      how many numbers a register holds, each for a run of its own;
 *   FUNCTIONS  a `case` for each row of functions.py.
 *
 * Code is a list of runs, closed by END. A run is an opcode, a count, and that many instructions.
 * Their fields are the numbers of registers, unless a comment says otherwise. Constants and
 * parameters are registers too.
 */
#ifndef P2C_INSTRUCTIONS_H
#define P2C_INSTRUCTIONS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { END, SCALE, MULTIPLY, DIVIDE, SELECT, DOT, PRODUCT, DENSE, APPLY, TABLE, BLEND, CLAMP, FEEDBACK };
enum { MAX_AXES = 10, MAX_RULES = 64, BLOCK = 8, TILE_ROWS = 4, TILE_COLUMNS = 2 };
enum { MUCH_SMALLER = 8 }; /* short of that, it is better to write a product's results in order */

typedef REAL word_t __attribute__((ext_vector_type(LANES), aligned(sizeof(REAL))));
typedef REAL block_t __attribute__((ext_vector_type(BLOCK), aligned(sizeof(REAL))));

/* Clang would otherwise split a vector in two on processors that could take it whole. */
#define WIDE __attribute__((min_vector_width(512)))
#define INLINE inline __attribute__((always_inline))

/* (operand - origin) * gain */
typedef struct {
    int32_t target, operand, origin, gain;
} scale_t;

typedef struct {
    int32_t target, left, right;
} binary_t;

typedef struct {
    int32_t target, left, right, if_less, otherwise;
} select_t;

/* Followed by two registers for each term. */
typedef struct {
    int32_t target, term_count;
} dot_t;

/* Followed by the registers of each row and then of each column. Both come in whole tiles. */
typedef struct {
    int32_t first_target, row_count, column_count, length;
} product_t;

/* A stored matrix times the registers that follow. For each BLOCK of rows, it is stored by columns.
 * The length is even. This is for one lane only: it spreads the rows over a vector instead. */
typedef struct {
    int32_t first_target, block_count, length, first_weight;
} dense_t;

typedef struct {
    int32_t target, operand, low, high;
    int32_t function; /* its row's number */
} apply_t;

/* Followed by an axis_t for each axis. */
typedef struct {
    int32_t target, first_cell, axis_count;
} table_t;

typedef struct {
    int32_t operand, low, knots_per_unit, knot_count;
} axis_t;

/* Followed by the premises' registers, and the values'. The centres and the inverses of the widths are
 * stored by rule and premise. A search for rules runs this twice as fast as the blend's expansion. */
typedef struct {
    int32_t target, premise_count, rule_count, first_centre, first_inverse;
} blend_t;

typedef struct {
    int32_t target, operand, low, high;
    int32_t flag; /* of the status */
} clamp_t;

/* While observing, this is the clamp of a measurement. */
typedef struct {
    clamp_t measured;
    int32_t output;
} feedback_t;

typedef struct {
    int clamps; /* if not, passing a limit only raises its flag */
    int observes;
} options_t;

static inline WIDE const int32_t *dot(word_t *r, const dot_t *op)
{
    const int32_t *pair = (const int32_t *)(op + 1);
    const int32_t *end = pair + 2 * op->term_count;
    /* Two sums, so that each addition need not wait for the last. */
    word_t even = 0;
    word_t odd = 0;
    for (; pair + 4 <= end; pair += 4) {
        even += r[pair[0]] * r[pair[1]];
        odd += r[pair[2]] * r[pair[3]];
    }
    if (pair < end) {
        even += r[pair[0]] * r[pair[1]];
    }
    r[op->target] = even + odd;
    return end;
}

static INLINE WIDE void product_tile(word_t *r, const product_t *op, ptrdiff_t top, ptrdiff_t left)
{
#pragma STDC FP_CONTRACT ON
    const ptrdiff_t length = op->length;
    const int32_t *rows = (const int32_t *)(op + 1) + top * length;
    const int32_t *columns = (const int32_t *)(op + 1) + (op->row_count + left) * length;
    word_t sums[TILE_ROWS][TILE_COLUMNS] = {{0}};
    for (ptrdiff_t k = 0; k < length; k++) {
        for (int i = 0; i < TILE_ROWS; i++) {
            for (int j = 0; j < TILE_COLUMNS; j++) {
                sums[i][j] += r[rows[i * length + k]] * r[columns[j * length + k]];
            }
        }
    }
    for (int i = 0; i < TILE_ROWS; i++) {
        for (int j = 0; j < TILE_COLUMNS; j++) {
            r[op->first_target + (top + i) * op->column_count + left + j] = sums[i][j];
        }
    }
}

static WIDE const int32_t *product(word_t *r, const product_t *op)
{
    /* The smaller side is the one to read again and again, since it may stay in the cache. */
    if (op->row_count < op->column_count / MUCH_SMALLER) {
        for (ptrdiff_t left = 0; left < op->column_count; left += TILE_COLUMNS) {
            for (ptrdiff_t top = 0; top < op->row_count; top += TILE_ROWS) {
                product_tile(r, op, top, left);
            }
        }
    } else {
        for (ptrdiff_t top = 0; top < op->row_count; top += TILE_ROWS) {
            for (ptrdiff_t left = 0; left < op->column_count; left += TILE_COLUMNS) {
                product_tile(r, op, top, left);
            }
        }
    }
    return (const int32_t *)(op + 1) + (ptrdiff_t)(op->row_count + op->column_count) * op->length;
}

static inline WIDE const int32_t *dense(word_t *r, const dense_t *op)
{
    const int32_t *operands = (const int32_t *)(op + 1);
    const block_t *column = (const block_t *)(r + op->first_weight);
    block_t *targets = (block_t *)(r + op->first_target);
    for (int32_t block = 0; block < op->block_count; block++) {
        block_t even = 0;
        block_t odd = 0;
        for (int32_t k = 0; k < op->length; k += 2) {
            even += column[k] * r[operands[k]][0];
            odd += column[k + 1] * r[operands[k + 1]][0];
        }
        targets[block] = even + odd;
        column += op->length;
    }
    return operands + op->length;
}

static inline double function(int32_t number, double x)
{
    switch (number) {
        FUNCTIONS
    default:
        return NAN;
    }
}

static inline void apply(word_t *r, const apply_t *op)
{
    for (int lane = 0; lane < LANES; lane++) {
        const REAL low = r[op->low][lane];
        const REAL high = r[op->high][lane];
        const REAL x = r[op->operand][lane];
        r[op->target][lane] = (REAL)function(op->function, x < low ? low : x > high ? high : x);
    }
}

/* The knot at which the operand's segment starts, and how far along the segment it is. */
static inline int32_t locate(const word_t *r, const axis_t *axis, int lane, REAL *fraction)
{
    const REAL last = (REAL)(axis->knot_count - 1);
    const REAL position = (r[axis->operand][lane] - r[axis->low][lane]) * r[axis->knots_per_unit][lane];
    const REAL inside = position > last ? last : position > 0 ? position : 0;
    const int32_t knot = inside < last ? (int32_t)inside : axis->knot_count - 2;
    *fraction = inside - (REAL)knot;
    return knot;
}

static REAL interpolate(const word_t *r, const table_t *op, int lane)
{
    const axis_t *axes = (const axis_t *)(op + 1);
    /* Bit i of a corner's number is its side on axis i. */
    REAL weights[1 << MAX_AXES];
    int32_t cells[1 << MAX_AXES];
    int32_t corners = 1;
    REAL value = 0;

    weights[0] = 1;
    cells[0] = 0;
    for (int32_t i = 0; i < op->axis_count; i++) {
        REAL fraction;
        const int32_t knot = locate(r, axes + i, lane, &fraction);
        for (int32_t c = 0; c < corners; c++) {
            cells[c] = cells[c] * axes[i].knot_count + knot;
            cells[c + corners] = cells[c] + 1;
            weights[c + corners] = weights[c] * fraction;
            weights[c] -= weights[c + corners];
        }
        corners *= 2;
    }
    for (int32_t c = 0; c < corners; c++) {
        value += weights[c] * r[op->first_cell + cells[c]][lane];
    }
    return value;
}

static inline const int32_t *table(word_t *r, const table_t *op)
{
    const axis_t *axes = (const axis_t *)(op + 1);
    for (int lane = 0; lane < LANES; lane++) {
        if (op->axis_count == 1) { /* the common case, without the lists of corners */
            REAL fraction;
            const word_t *cell = r + op->first_cell + locate(r, axes, lane, &fraction);
            r[op->target][lane] = cell[0][lane] + fraction * (cell[1][lane] - cell[0][lane]);
        } else {
            r[op->target][lane] = interpolate(r, op, lane);
        }
    }
    return (const int32_t *)(axes + op->axis_count);
}

static const int32_t *blend(word_t *r, const blend_t *op)
{
    const int32_t *premises = (const int32_t *)(op + 1);
    const int32_t *values = premises + op->premise_count;
    const word_t *centre = r + op->first_centre;
    const word_t *inverse = r + op->first_inverse;
    word_t distances[MAX_RULES];
    word_t nearest = INFINITY;
    word_t total = 0;
    word_t sum = 0;

    for (int32_t i = 0; i < op->rule_count; i++) {
        word_t distance = 0;
        for (int32_t j = 0; j < op->premise_count; j++) {
            const word_t offset = (r[premises[j]] - *centre++) * *inverse++;
            distance += offset * offset;
        }
        distances[i] = distance;
        nearest = distance < nearest ? distance : nearest;
    }
    for (int32_t i = 0; i < op->rule_count; i++) {
        word_t strength = nearest - distances[i];
        for (int lane = 0; lane < LANES; lane++) {
            strength[lane] = (REAL)exp(strength[lane]);
        }
        total += strength;
        sum += strength * r[values[i]];
    }
    r[op->target] = sum / total;
    return values + op->rule_count;
}

static inline unsigned clamp(word_t *r, const clamp_t *op, options_t options)
{
    unsigned status = 0;
    for (int lane = 0; lane < LANES; lane++) {
        const REAL low = r[op->low][lane];
        const REAL high = r[op->high][lane];
        REAL value = r[op->operand][lane];
        /* NaN takes this branch too. It is rare, and a prediction keeps the limits off the critical path. */
        if (__builtin_expect(!(value >= low && value <= high), 0)) {
            status = (unsigned)op->flag;
            if (options.clamps) {
                value = value < low ? low : high;
            }
        }
        r[op->target][lane] = value;
    }
    return status;
}

/* For each of a run's instructions `op`, which have this type and nothing after them. */
#define FOR_EACH(type) for (const type *op = (const type *)code; count-- > 0; code = (const int32_t *)++op)

/* Returns the flags of the limits that were passed. */
static WIDE unsigned execute(const int32_t *restrict code, word_t *restrict r, options_t options)
{
    const word_t zero = 0;
    unsigned status = 0;
    while (*code != END) {
        const int32_t opcode = *code++;
        int32_t count = *code++;
        switch (opcode) {
        case SCALE:
            FOR_EACH(scale_t) {
                r[op->target] = (r[op->operand] - r[op->origin]) * r[op->gain];
            }
            break;
        case MULTIPLY:
            FOR_EACH(binary_t) {
                r[op->target] = r[op->left] * r[op->right];
            }
            break;
        case DIVIDE:
            FOR_EACH(binary_t) {
                r[op->target] = r[op->right] == zero ? zero : r[op->left] / r[op->right];
            }
            break;
        case SELECT:
            FOR_EACH(select_t) {
                r[op->target] = r[op->left] < r[op->right] ? r[op->if_less] : r[op->otherwise];
            }
            break;
        case APPLY:
            FOR_EACH(apply_t) {
                apply(r, op);
            }
            break;
        case CLAMP:
            FOR_EACH(clamp_t) {
                status |= clamp(r, op, options);
            }
            break;
        case FEEDBACK:
            FOR_EACH(feedback_t) {
                if (options.observes) {
                    status |= clamp(r, &op->measured, options);
                } else {
                    r[op->measured.target] = r[op->output];
                }
            }
            break;
        case DOT:
            while (count-- > 0) {
                code = dot(r, (const dot_t *)code);
            }
            break;
        case PRODUCT:
            while (count-- > 0) {
                code = product(r, (const product_t *)code);
            }
            break;
        case DENSE:
            while (count-- > 0) {
                code = dense(r, (const dense_t *)code);
            }
            break;
        case TABLE:
            while (count-- > 0) {
                code = table(r, (const table_t *)code);
            }
            break;
        case BLEND:
            while (count-- > 0) {
                code = blend(r, (const blend_t *)code);
            }
            break;
        default:
            __builtin_trap();
        }
    }
    return status;
}

#endif
