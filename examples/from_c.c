// LayerNorm through the C API, on the program's own memory.
#include <inlay/c.h>
#include <stdio.h>

int main(void) {
  float values[2][2] = {{1, 3}, {8, 2}}, results[2][2];
  int64_t shape[] = {2, 2};
  const DLTensor x = {.data = values, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  DLTensor out = x;
  out.data = results;

  InlayNorm norm = INLAY_NORM_INIT;
  norm.x = &x;
  norm.out = &out;
  if (inlay_norm(&norm, NULL) != INLAY_OK) {
    fprintf(stderr, "%s\n", inlay_last_error());
    return 1;
  }
  const float error = (results[0][0] + 1) * (results[0][0] + 1) + (results[1][0] - 1) * (results[1][0] - 1);
  printf("inlay %s: %g %g, %g %g\n", inlay_version(), results[0][0], results[0][1], results[1][0], results[1][1]);
  return error < 1e-10F ? 0 : 1;
}
