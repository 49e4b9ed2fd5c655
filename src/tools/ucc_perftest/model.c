/* SPDX-License-Identifier: BSD-3-Clause */

#include "model.h"

#include <math.h>
#include <string.h>

enum {
    /*
     * Values repeat, so that large buffers are quick to fill. A prime period exposes wrong offsets.
     */
    PERIOD = 4093,
    HALF_REBIAS = (127 - 15) << 10 /* between the exponents of a float and of a float16 */
};

/* So that sums and products stay small, at most `takers` members count in any one element. */
static bool takes_part(const model_t *model, int origin, size_t index, int takers)
{
    return (origin + index) % (size_t)((model->ranks + takers - 1) / takers) == 0;
}

static int contribution(const model_t *model, int origin, size_t index)
{
    uint64_t mixed = ((uint64_t)origin * PERIOD + index + 1) * 0x9e3779b97f4a7c15U;
    int random = (int)(((mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15U) >> 57);

    switch (model->op) {
    case UCC_OP_SUM:
    case UCC_OP_AVG:
        return takes_part(model, origin, index, 16) ? random % 8 : 0;
    case UCC_OP_PROD:
        return takes_part(model, origin, index, 4) ? 1 + random % 3 : 1;
    case UCC_OP_LAND:
    case UCC_OP_LOR:
    case UCC_OP_LXOR:
        return random % 2;
    default:
        return random;
    }
}

static int combine(ucc_reduction_op_t op, int a, int b)
{
    switch (op) {
    case UCC_OP_PROD:
        return a * b;
    case UCC_OP_MAX:
        return a > b ? a : b;
    case UCC_OP_MIN:
        return a < b ? a : b;
    case UCC_OP_LAND:
    case UCC_OP_BAND:
        return a & b;
    case UCC_OP_LOR:
    case UCC_OP_BOR:
        return a | b;
    case UCC_OP_LXOR:
    case UCC_OP_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static double expected(const model_t *model, int origin, size_t index)
{
    if (origin != MODEL_REDUCED) {
        return contribution(model, origin, index % PERIOD);
    }

    int value = contribution(model, 0, index % PERIOD);
    for (int rank = 1; rank < model->ranks; rank++) {
        value = combine(model->op, value, contribution(model, rank, index % PERIOD));
    }
    if (model->op != UCC_OP_AVG) {
        return value;
    }

    double mean = (double)value / model->ranks;
    return model->datatype->encoding == ENCODING_INTEGER ? floor(mean) : mean;
}

static size_t lowest_byte(size_t size)
{
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 0 : size - 1;
}

static void store_real(void *element, size_t size, double value)
{
    if (size == sizeof(float)) {
        *(float *)element = (float)value;
    } else if (size == sizeof(double)) {
        *(double *)element = value;
    } else {
        *(long double *)element = value;
    }
}

static double load_real(const void *element, size_t size)
{
    if (size == sizeof(float)) {
        return *(const float *)element;
    }
    return size == sizeof(double) ? *(const double *)element
                                  : (double)*(const long double *)element;
}

static void store(const datatype_t *datatype, void *element, double value)
{
    float single = (float)value;
    uint32_t bits;

    memcpy(&bits, &single, sizeof(bits));
    memset(element, 0, datatype->size);
    switch (datatype->encoding) {
    case ENCODING_INTEGER:
        ((uint8_t *)element)[lowest_byte(datatype->size)] = (uint8_t)value;
        break;
    case ENCODING_FLOAT16:
        *(uint16_t *)element = bits == 0 ? 0 : (uint16_t)((bits >> 13) - HALF_REBIAS);
        break;
    case ENCODING_BFLOAT16:
        *(uint16_t *)element = (uint16_t)(bits >> 16);
        break;
    case ENCODING_REAL:
        store_real(element, datatype->size, value);
        break;
    case ENCODING_COMPLEX:
        store_real(element, datatype->size / 2, value);
        break;
    }
}

/* NAN for what the model cannot have produced. */
static double load(const datatype_t *datatype, const uint8_t *element)
{
    size_t size = datatype->size;
    uint32_t bits = 0;

    switch (datatype->encoding) {
    case ENCODING_INTEGER:
        for (size_t i = 0; i < size; i++) {
            bits |= i != lowest_byte(size) ? element[i] : 0;
        }
        return bits == 0 ? (double)element[lowest_byte(size)] : NAN;
    case ENCODING_FLOAT16:
        bits = *(const uint16_t *)element;
        bits = bits == 0 ? 0 : (bits + HALF_REBIAS) << 13;
        break;
    case ENCODING_BFLOAT16:
        bits = (uint32_t)(*(const uint16_t *)element) << 16;
        break;
    case ENCODING_REAL:
        return load_real(element, size);
    case ENCODING_COMPLEX:
        return load_real(element + size / 2, size / 2) == 0 ? load_real(element, size / 2) : NAN;
    }

    float single;
    memcpy(&single, &bits, sizeof(single));
    return single;
}

void model_fill(const model_t *model, void *buffer, int origin, size_t first, size_t count)
{
    size_t size = model->datatype->size;
    char *bytes = buffer;

    for (size_t i = 0; i < count && i < PERIOD; i++) {
        store(model->datatype, bytes + i * size, expected(model, origin, first + i));
    }
    for (size_t i = PERIOD; i < count; i += PERIOD) {
        memcpy(bytes + i * size, bytes, (count - i < PERIOD ? count - i : PERIOD) * size);
    }
}

size_t model_mismatch(const model_t *model, const void *buffer, int origin, size_t first,
                      size_t count)
{
    /* Only an average is rounded, and at worst to the 8 bits of a bfloat16. */
    double tolerance = model->op == UCC_OP_AVG ? 1.0 / 128 : 0;
    size_t size = model->datatype->size;
    const uint8_t *bytes = buffer;

    for (size_t start = 0; start < count; start += PERIOD) {
        size_t length = count - start < PERIOD ? count - start : PERIOD;
        if (start != 0 && memcmp(bytes + start * size, bytes, length * size) == 0) {
            continue;
        }

        for (size_t i = start; i < start + length; i++) {
            double wanted = expected(model, origin, first + i);
            if (!(fabs(load(model->datatype, bytes + i * size) - wanted) <= wanted * tolerance)) {
                return i;
            }
        }
    }
    return count;
}
