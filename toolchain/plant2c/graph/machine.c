/* Runs a real graph in double precision, with its derivatives by the parameters (forward mode).
 *
 * One library serves every graph, so a structure search compiles nothing. bytecode.py writes the
 * code that it reads. Each node has a register; a register that depends on the parameters also
 * has a row of derivatives, its tangent.
 */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { END, INPUT, POLYNOMIAL, OUTPUT, FEEDBACK, CLAMP, TABLE, BLEND, NEURON, LARGER };
enum { OBSERVE = 1, REST = 2, RESET = 4, PAUSE = 8 };
enum { NONE = -1, MAX_AXES = 10, MAX_RULES = 64 };

/* The header of the code. Each register's tangent row, the outputs' registers, the delay lines and
 * the operations follow it. The constants begin with the training means. */
typedef struct {
    int32_t inputs, outputs, lines, registers, tangents, parameters;
} header_t;

typedef struct {
    int32_t first, depth, source, rest;
} line_t;

typedef struct {
    int32_t code, target, source, channel;
    int32_t limits; /* where the constants hold the low and the high limit */
    int32_t flag;
} limit_t;

/* Followed by the operands' registers, two factors for each product, and each term's monomial.
 * Monomial 0 is the number 1; the centred operands come next, and then the products. */
typedef struct {
    int32_t code, target, operands, products, terms, origins, coefficients, first_parameter;
} polynomial_t;

/* Followed by the operands' registers, and the number of knots on each axis. */
typedef struct {
    int32_t code, target, axes;
    int32_t ends; /* where the constants hold the low and the high end of each axis */
    int32_t cells, first_parameter;
} table_t;

/* Followed by the premises' registers, and the values'. The constants have a row for each rule. */
typedef struct {
    int32_t code, target, premises, rules, centres, inverse_widths;
} blend_t;

/* A weighted sum of consecutive registers, with ReLU if `rectifies`. */
typedef struct {
    int32_t code, target, first, taps, weights, bias, rectifies;
} neuron_t;

/* Of two groups of consecutive registers, the one with the larger magnitude. */
typedef struct {
    int32_t code, target, early, late, group;
} larger_t;

typedef struct {
    const header_t *size;
    const int32_t *tangent_of, *output_registers, *operations;
    const line_t *lines;
    const double *constants;
    double *values, *tangents, *monomials;
    size_t width; /* of a tangent; 0 when no derivatives are wanted */
    int clamps;
} machine_t;

static double *tangent(const machine_t *m, int32_t reg)
{
    return m->width && m->tangent_of[reg] != NONE ? m->tangents + (size_t)m->tangent_of[reg] * m->width : NULL;
}

static void copy_tangent(const machine_t *m, int32_t target, int32_t source)
{
    double *to = tangent(m, target);
    if (to) {
        const double *from = source == NONE ? NULL : tangent(m, source);
        if (from) {
            memcpy(to, from, m->width * sizeof(double));
        } else {
            memset(to, 0, m->width * sizeof(double));
        }
    }
}

static inline unsigned limit(const machine_t *m, const limit_t *op, double value, int32_t source)
{
    const double low = m->constants[op->limits], high = m->constants[op->limits + 1];
    unsigned status = 0;
    if (!(value >= low && value <= high)) {
        status = (unsigned)op->flag;
        if (m->clamps) {
            value = value < low ? low : high;
            source = NONE;
        }
    }
    m->values[op->target] = value;
    if (m->width) {
        copy_tangent(m, op->target, source);
    }
    return status;
}

/* The chain rule, for one operand. */
static inline void inherit(const machine_t *m, double *restrict result, int32_t operand, double slope)
{
    const double *restrict inherited = tangent(m, operand);
    for (size_t p = 0; inherited && p < m->width; p++) {
        result[p] += slope * inherited[p];
    }
}

static void differentiate(const machine_t *m, const polynomial_t *op, double *restrict result)
{
    const int32_t *operand = (const int32_t *)(op + 1);
    const int32_t *factor = operand + op->operands, *term = factor + 2 * op->products;
    const int32_t first_product = 1 + op->operands, count = first_product + op->products;
    const double *monomial = m->monomials;
    double *slope = m->monomials + count; /* of the polynomial, by each monomial */

    memset(slope, 0, (size_t)count * sizeof(double));
    for (int32_t i = 0; i < op->terms; i++) {
        slope[term[i]] += m->constants[op->coefficients + i];
    }
    for (int32_t i = op->products - 1; i >= 0; i--) {
        slope[factor[2 * i]] += slope[first_product + i] * monomial[factor[2 * i + 1]];
        slope[factor[2 * i + 1]] += slope[first_product + i] * monomial[factor[2 * i]];
    }
    memset(result, 0, m->width * sizeof(double));
    if (op->first_parameter != NONE) {
        for (int32_t i = 0; i < op->terms; i++) {
            result[op->first_parameter + i] = monomial[term[i]];
        }
    }
    for (int32_t i = 0; i < op->operands; i++) {
        inherit(m, result, operand[i], slope[1 + i]);
    }
}

static inline const int32_t *polynomial(const machine_t *m, const polynomial_t *op)
{
    const int32_t *operand = (const int32_t *)(op + 1);
    const int32_t *factor = operand + op->operands, *term = factor + 2 * op->products;
    const double *coefficient = m->constants + op->coefficients;
    double *monomial = m->monomials, *next = monomial;
    double even = 0, odd = 0; /* two sums, so that each addition need not wait for the last */
    int32_t i;

    *next++ = 1;
    for (i = 0; i < op->operands; i++) {
        *next++ = m->values[operand[i]] - m->constants[op->origins + i];
    }
    for (i = 0; i < op->products; i++) {
        *next++ = monomial[factor[2 * i]] * monomial[factor[2 * i + 1]];
    }
    for (i = 0; i + 1 < op->terms; i += 2) {
        even += coefficient[i] * monomial[term[i]];
        odd += coefficient[i + 1] * monomial[term[i + 1]];
    }
    if (i < op->terms) {
        even += coefficient[i] * monomial[term[i]];
    }
    m->values[op->target] = even + odd;
    if (tangent(m, op->target)) {
        differentiate(m, op, tangent(m, op->target));
    }
    return term + op->terms;
}

static const int32_t *table(const machine_t *m, const table_t *op)
{
    const int32_t *operand = (const int32_t *)(op + 1), *knots = operand + op->axes;
    const double *cells = m->constants + op->cells;
    double weight[1 << MAX_AXES], gain[MAX_AXES], value = 0;
    int32_t corner[1 << MAX_AXES], corners = 1; /* bit i of a corner's number is its side on axis i */

    weight[0] = 1;
    corner[0] = 0;
    for (int32_t i = 0; i < op->axes; i++, corners *= 2) {
        const double low = m->constants[op->ends + 2 * i], last = knots[i] - 1;
        gain[i] = last / (m->constants[op->ends + 2 * i + 1] - low);
        double position = (m->values[operand[i]] - low) * gain[i];
        if (!(position >= 0 && position <= last)) {
            position = position > last ? last : 0;
            gain[i] = 0;
        }
        const int32_t knot = position < last ? (int32_t)position : knots[i] - 2;
        for (int32_t c = 0; c < corners; c++) {
            corner[c] = corner[c] * knots[i] + knot;
            corner[c + corners] = corner[c] + 1;
            weight[c + corners] = weight[c] * (position - knot);
            weight[c] -= weight[c + corners];
        }
    }
    for (int32_t c = 0; c < corners; c++) {
        value += weight[c] * cells[corner[c]];
    }
    m->values[op->target] = value;

    double *result = tangent(m, op->target);
    if (result) {
        memset(result, 0, m->width * sizeof(double));
        for (int32_t c = 0; op->first_parameter != NONE && c < corners; c++) {
            result[op->first_parameter + corner[c]] = weight[c];
        }
        for (int32_t i = 0; i < op->axes; i++) {
            double rise = 0;
            for (int32_t c = 0; c < corners; c++) {
                const int32_t upper = c | 1 << i;
                rise += (weight[c] + weight[upper]) * (cells[corner[upper]] - cells[corner[c]]);
            }
            inherit(m, result, operand[i], gain[i] * rise);
        }
    }
    return knots + op->axes;
}

static const int32_t *blend(const machine_t *m, const blend_t *op)
{
    const int32_t *premise = (const int32_t *)(op + 1), *value = premise + op->premises;
    const double *centre = m->constants + op->centres, *inverse = m->constants + op->inverse_widths;
    double weight[MAX_RULES] = {0}, nearest = INFINITY, total = 0, mean = 0;

    for (int32_t i = 0, at = 0; i < op->rules; i++) {
        for (int32_t j = 0; j < op->premises; j++, at++) {
            const double distance = (m->values[premise[j]] - centre[at]) * inverse[at];
            weight[i] += distance * distance;
        }
        nearest = weight[i] < nearest ? weight[i] : nearest;
    }
    for (int32_t i = 0; i < op->rules; i++) {
        weight[i] = exp(nearest - weight[i]);
        total += weight[i];
        mean += weight[i] * m->values[value[i]];
    }
    m->values[op->target] = mean /= total;

    double *result = tangent(m, op->target);
    if (result) {
        memset(result, 0, m->width * sizeof(double));
        for (int32_t i = 0; i < op->rules; i++) {
            inherit(m, result, value[i], weight[i] / total);
        }
        for (int32_t j = 0; j < op->premises; j++) {
            double slope = 0;
            for (int32_t i = 0, at = j; i < op->rules; i++, at += op->premises) {
                const double fall = 2 * (m->values[premise[j]] - centre[at]) * inverse[at] * inverse[at];
                slope -= fall * weight[i] / total * (m->values[value[i]] - mean);
            }
            inherit(m, result, premise[j], slope);
        }
    }
    return value + op->rules;
}

static const int32_t *neuron(const machine_t *m, const neuron_t *op)
{
    const double *weight = m->constants + op->weights, *x = m->values + op->first;
    double parts[8] = {0}, sum = m->constants[op->bias];
    int32_t i = 0;
    for (; i + 8 <= op->taps; i += 8) {
        for (int32_t lane = 0; lane < 8; lane++) {
            parts[lane] += weight[i + lane] * x[i + lane];
        }
    }
    for (; i < op->taps; i++) {
        sum += weight[i] * x[i];
    }
    sum += ((parts[0] + parts[4]) + (parts[2] + parts[6])) + ((parts[1] + parts[5]) + (parts[3] + parts[7]));
    const int is_off = op->rectifies && sum < 0;
    m->values[op->target] = is_off ? 0 : sum;
    copy_tangent(m, op->target, NONE);
    for (i = 0; m->width && !is_off && i < op->taps; i++) {
        inherit(m, tangent(m, op->target), op->first + i, weight[i]);
    }
    return (const int32_t *)(op + 1);
}

static const int32_t *larger(const machine_t *m, const larger_t *op)
{
    double early = 0, late = 0;
    for (int32_t i = 0; i < op->group; i++) {
        early += m->values[op->early + i] * m->values[op->early + i];
        late += m->values[op->late + i] * m->values[op->late + i];
    }
    for (int32_t i = 0, kept = late > early ? op->late : op->early; i < op->group; i++) {
        m->values[op->target + i] = m->values[kept + i];
        copy_tangent(m, op->target + i, kept + i);
    }
    return (const int32_t *)(op + 1);
}

/* Compute every node. `measured` is NULL in free run. */
static unsigned evaluate(const machine_t *m, const double *u, const double *measured)
{
    unsigned status = 0;
    for (const int32_t *code = m->operations; *code != END;) {
        const limit_t *op = (const limit_t *)code;
        switch (*code) {
        case POLYNOMIAL: code = polynomial(m, (const polynomial_t *)code); continue;
        case TABLE: code = table(m, (const table_t *)code); continue;
        case BLEND: code = blend(m, (const blend_t *)code); continue;
        case NEURON: code = neuron(m, (const neuron_t *)code); continue;
        case LARGER: code = larger(m, (const larger_t *)code); continue;
        default: break;
        }
        if (*code == INPUT) {
            status |= limit(m, op, u[op->channel], NONE);
        } else if (*code == FEEDBACK && measured) {
            status |= limit(m, op, measured[op->channel], NONE);
        } else {
            const unsigned flag = limit(m, op, m->values[op->source], op->source);
            status |= *code == FEEDBACK ? 0 : flag;
        }
        code = (const int32_t *)(op + 1);
    }
    return status;
}

static void advance(const machine_t *m)
{
    for (const line_t *line = m->lines; line < m->lines + m->size->lines; line++) {
        double *past = m->values + line->first, *tangents = tangent(m, line->first);
        double entering = m->values[line->source];
        for (int32_t i = 0; i < line->depth; i++) {
            const double leaving = past[i];
            past[i] = entering;
            entering = leaving;
        }
        if (tangents) {
            memmove(tangents + m->width, tangents, (size_t)(line->depth - 1) * m->width * sizeof(double));
            copy_tangent(m, line->first, line->source);
        }
    }
}

static void rest(const machine_t *m, const double *u, const double *y)
{
    evaluate(m, u, y);
    for (const line_t *line = m->lines; line < m->lines + m->size->lines; line++) {
        for (int32_t reg = line->first; reg < line->first + line->depth; reg++) {
            m->values[reg] = m->values[line->rest];
            copy_tangent(m, reg, line->rest);
        }
    }
}

/* Run rows [start, stop), and write one result for each scored sample; returns how many.
 *
 * `state` holds the registers and the tangents, then as much again to save them in. It carries over
 * to the next call. With `ahead`, the prediction of row k is made at row k - ahead + 1.
 */
int64_t p2c_simulate(const int32_t *code, const double *constants, double *state, double *scratch, int clamps,
                     const double *u, const double *y, const uint8_t *actions, const uint8_t *scored,
                     int64_t rows, int64_t start, int64_t stop, int64_t ahead,
                     double *predicted, uint8_t *statuses, double *jacobian)
{
    machine_t m;
    m.size = (const header_t *)code;
    m.tangent_of = (const int32_t *)(m.size + 1);
    m.output_registers = m.tangent_of + m.size->registers;
    m.lines = (const line_t *)(m.output_registers + m.size->outputs);
    m.operations = (const int32_t *)(m.lines + m.size->lines);
    m.constants = constants;
    m.values = state;
    m.tangents = state + m.size->registers;
    m.monomials = scratch;
    m.width = jacobian ? (size_t)m.size->parameters : 0;
    m.clamps = clamps;

    const int64_t inputs = m.size->inputs, outputs = m.size->outputs, skip = ahead > 1 ? ahead - 1 : 0;
    const size_t state_size = (size_t)m.size->registers + (size_t)m.size->tangents * m.width;
    int64_t written = 0;

    for (int64_t k = start; k < stop; k++) {
        const double *measured = actions[k] & OBSERVE ? y + k * outputs : NULL;
        if (actions[k] & RESET) {
            rest(&m, constants, constants + inputs);
        } else if (actions[k] & REST) {
            rest(&m, u + k * inputs, y + k * outputs);
        }
        if (actions[k] & PAUSE) {
            continue;
        }
        if (k + skip < rows && scored[k + skip]) {
            unsigned status = 0;
            if (skip) {
                memcpy(state + state_size, state, state_size * sizeof(double));
            }
            for (int64_t j = 0; j < skip; j++) {
                status |= evaluate(&m, u + (k + j) * inputs, NULL);
                advance(&m);
            }
            status |= evaluate(&m, u + (k + skip) * inputs, skip ? NULL : measured);
            for (int64_t channel = 0; channel < outputs; channel++) {
                const int32_t reg = m.output_registers[channel];
                *predicted++ = m.values[reg];
                if (m.width) {
                    memcpy(jacobian, tangent(&m, reg), m.width * sizeof(double));
                    jacobian += m.width;
                }
            }
            statuses[written++] = (uint8_t)status;
            if (skip) {
                memcpy(state, state + state_size, state_size * sizeof(double));
                evaluate(&m, u + k * inputs, measured);
            }
        } else {
            evaluate(&m, u + k * inputs, measured);
        }
        advance(&m);
    }
    return written;
}
