// The calls that lessons.py measures.
#include "shim.h"

using namespace inlay;
using namespace bench;

// Defined by the lessons in examples/.
void softmax(const Tensor& x, const Tensor& y, const Stream& stream);
void dropout(const Tensor& x, const Tensor& y, int64_t seed, float probability, const Stream& stream);
void cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& losses, const Stream& stream);
void rope(const Tensor& x, const Tensor& cosines, const Tensor& sines, const Tensor& y, const Stream& stream);

extern "C" {

const char* bench_lesson_softmax(const Tensor* x, const Tensor* y, void* stream) {
  return guarded([&] { softmax(*x, *y, stream_of(stream, *x)); });
}

const char* bench_lesson_dropout(const Tensor* x, const Tensor* y, int seed, double probability, void* stream) {
  return guarded([&] { dropout(*x, *y, seed, static_cast<float>(probability), stream_of(stream, *x)); });
}

const char* bench_lesson_labels(Tensor** result, const Tensor* logits, const int64_t* labels) {
  return guarded([&] {
    const int64_t rows = logits->shape()[0];
    *result = new Tensor(Tensor::from(std::vector<int64_t>(labels, labels + rows), {rows}, logits->device()));
  });
}

const char* bench_lesson_cross_entropy(const Tensor* logits, const Tensor* labels, const Tensor* losses, void* stream) {
  return guarded([&] { cross_entropy(*logits, *labels, *losses, stream_of(stream, *logits)); });
}

const char* bench_lesson_rope(const Tensor* x, const Tensor* cosines, const Tensor* sines, const Tensor* y,
                              void* stream) {
  return guarded([&] { rope(*x, *cosines, *sines, *y, stream_of(stream, *x)); });
}
}
