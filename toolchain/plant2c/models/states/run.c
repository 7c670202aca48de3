/* Runs a state-space model with tables, with forward sensitivities. Its search takes thousands of iterations, and
 * this is ten times as fast at them as the graph's machine.
 *
 * v is the states, the inputs, 1, and the tables' values. `rows` gives from v each table's argument, each state's
 * increment over its pace, and each output. The parameters are `rows`, the tables, and the first state.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { MOST = 64, LANES = 16 };

typedef struct {
    int64_t states, inputs, outputs, tables, segments;
    int64_t width; /* of a row of sensitivities: a multiple of LANES, with room for a residual at its end */
} sizes_t;

static inline double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

/* The sensitivities of gain * (row . v), given those of the states and of the first `tables` tables. */
static inline void chain(const sizes_t *s, const double *rows, int64_t number, const double *v, int64_t tables,
                         double gain, const double *kept, const double *restrict known, double *restrict result)
{
    const int64_t n = s->states, first_table = n + s->inputs + 1, columns = first_table + s->tables;
    const double *row = rows + number * columns;
    double weights[MOST];
    for (int64_t i = 0; i < n + tables; i++) {
        weights[i] = gain * row[i < n ? i : first_table + i - n];
    }
    for (int64_t p = 0; p < s->width; p += LANES) {
        double sum[LANES] = {0};
        if (kept) {
            memcpy(sum, kept + p, sizeof sum);
        }
        for (int64_t i = 0; i < n + tables; i++) {
            for (int lane = 0; lane < LANES; lane++) {
                sum[lane] += weights[i] * known[i * s->width + p + lane];
            }
        }
        memcpy(result + p, sum, sizeof sum);
    }
    for (int64_t i = 0; i < first_table + tables; i++) {
        result[number * columns + i] += gain * v[i];
    }
}

/* Advances `x`, and writes v and the outputs of each sample. With `jacobian`, it also advances the first half of
 * `slopes`, and writes a weighted row for each output of each scored sample. Returns the number of those samples,
 * or -1 if a state ran away. */
int64_t p2c_run(const sizes_t *s, const double *rows, const double *pace, const double *tables, double *x,
                const double *u, int64_t count, double *vs, double *predicted, const double *y, const uint8_t *scored,
                const double *weights, double *slopes, double *jacobian)
{
    const int64_t n = s->states, t = s->tables, first_table = n + s->inputs + 1, columns = first_table + t;
    const int64_t half = (n + t) * s->width, first_cell = (t + n + s->outputs) * columns;
    double *now = slopes, *next = jacobian ? slopes + half : NULL;
    int64_t written = 0;

    for (int64_t k = 0; k < count; k++) {
        double *v = vs + k * columns;
        for (int64_t i = 0; i < first_table; i++) {
            v[i] = i < n ? x[i] : i < first_table - 1 ? u[k * s->inputs + i - n] : 1;
        }
        /* A table spans -1 to 1. Its end segments go on to 2, and it holds from there. */
        for (int64_t j = 0; j < t; j++) {
            const double z = dot(rows + j * columns, v, first_table + j), per_unit = (double)s->segments / 2;
            const double position = ((z > 2 ? 2 : z > -2 ? z : -2) + 1) * per_unit;
            const int64_t knot = position < 1 ? 0 : position >= (double)s->segments ? s->segments - 1 : (int64_t)position;
            const int64_t cell = j * (s->segments + 1) + knot;
            const double fraction = position - (double)knot, rise = tables[cell + 1] - tables[cell];
            v[first_table + j] = tables[cell] + fraction * rise;
            if (jacobian) {
                double *own = now + (n + j) * s->width;
                chain(s, rows, j, v, j, fabs(z) < 2 ? rise * per_unit : 0, NULL, now, own);
                own[first_cell + cell] += 1 - fraction;
                own[first_cell + cell + 1] += fraction;
            }
        }
        for (int64_t o = 0; o < s->outputs; o++) {
            const double value = predicted[k * s->outputs + o] = dot(rows + (t + n + o) * columns, v, columns);
            if (jacobian && scored[k]) {
                double *row = jacobian + (written * s->outputs + o) * s->width;
                chain(s, rows, t + n + o, v, t, weights[o], NULL, now, row);
                row[s->width - 1] = weights[o] * (y[k * s->outputs + o] - value);
            }
        }
        written += jacobian && scored[k];
        for (int64_t i = 0; i < n; i++) {
            x[i] += pace[i] * dot(rows + (t + i) * columns, v, columns);
            if (!(fabs(x[i]) < 1e6)) {
                return -1;
            }
            if (jacobian) {
                chain(s, rows, t + i, v, t, pace[i], now + i * s->width, now, next + i * s->width);
            }
        }
        if (jacobian) {
            double *older = now;
            now = next;
            next = older;
            /* What a first state leaves behind decays to denormal numbers, which are a hundred times slower. */
            for (int64_t i = 0; k % 32 == 0 && i < n * s->width; i++) {
                now[i] = fabs(now[i]) < 1e-60 ? 0 : now[i];
            }
        }
    }
    if (now != slopes) {
        memcpy(slopes, now, (size_t)half * sizeof(double));
    }
    return written;
}
