// One recurrent layer and a read-out in RTNeural's compile-time API, and a loop over blocks for either library.
// The build defines LAYER, UNITS and GATES.

#include <RTNeural/RTNeural.h>

using Matrix = std::vector<std::vector<float>>;
using Run = int (*)(void *, const float *, float *, size_t);

static RTNeural::ModelT<float, 1, 1, RTNeural::LAYER<float, 1, UNITS>, RTNeural::DenseT<float, UNITS, 1>> model;

static Matrix take(const float *&next, int rows, int columns) {
    Matrix matrix;
    for (; rows--; next += columns) matrix.emplace_back(next, next + columns);
    return matrix;
}

extern "C" void load(const float *next) {
    model.get<0>().setWVals(take(next, 1, GATES * UNITS));
    model.get<0>().setUVals(take(next, UNITS, GATES * UNITS));
#if GATES == 4
    model.get<0>().setBVals(take(next, 1, GATES * UNITS)[0]);
#else
    model.get<0>().setBVals(take(next, 2, GATES * UNITS));
#endif
    model.get<1>().setWeights(take(next, 1, UNITS));
    model.get<1>().setBias(next);
    model.reset();
}

extern "C" int run(void *, const float *x, float *y, size_t count) {
    for (size_t step = 0; step < count; step++) {
        alignas(64) float sample[16] = {x[step]};
        y[step] = model.forward(sample);
    }
    return 0;
}

extern "C" void in_blocks(Run run, void *state, const float *x, float *y, size_t count, size_t block) {
    for (size_t start = 0; start < count; start += block) run(state, x + start, y + start, block);
}
