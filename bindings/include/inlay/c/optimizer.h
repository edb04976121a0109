// The C API's optimizers.
#pragma once

#include <inlay/c/core.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct InlayOptimizer InlayOptimizer;

/// A field of a rule or of its `Extras`, by its name in C++. The elements of `betas` are "beta1" and so on.
typedef struct {
  const char* name;
  double value;
} InlaySetting;

typedef struct {
  const char* rule;  ///< "AdamW"...
  const InlaySetting* settings;
  int setting_count;
  int parameter_count;  ///< The group has the next so many of the optimizer's.
} InlayGroup;

typedef struct {
  size_t struct_size;
  const DLTensor* const* gradients;  ///< One for each parameter; null skips it.
  const DLTensor *grad_scale, *found_inf, *lr, *grad_norm;
  double max_grad_norm;
} InlayStep;
#define INLAY_STEP_INIT {.struct_size = sizeof(InlayStep)}

/// The parameters' memory must outlive the optimizer.
InlayStatus inlay_optimizer_create(const DLTensor* const* parameters, int group_count, const InlayGroup* groups,
                                   InlayOptimizer** optimizer);

/// Gives a group a new rule with the same moments. Its extras and its parameters stay.
InlayStatus inlay_optimizer_set_rule(InlayOptimizer* optimizer, int index, const InlayGroup* group);
InlayStatus inlay_optimizer_step(InlayOptimizer* optimizer, const InlayStep* step, void* stream);

/// Shares one moment of a parameter. Past its last one, both results are null. The name lasts as long as the optimizer.
InlayStatus inlay_optimizer_moment(const InlayOptimizer* optimizer, int parameter, int which, const char** name,
                                   DLManagedTensor** moment);
InlayStatus inlay_optimizer_steps(const InlayOptimizer* optimizer, int parameter, int64_t* steps);
InlayStatus inlay_optimizer_set_steps(InlayOptimizer* optimizer, int parameter, int64_t steps, void* stream);
InlayStatus inlay_optimizer_save(const InlayOptimizer* optimizer, const char* path);
InlayStatus inlay_optimizer_load(InlayOptimizer* optimizer, const char* path);
void inlay_optimizer_free(InlayOptimizer* optimizer);

#ifdef __cplusplus
}
#endif
