// The C API's optimizers.
#pragma once

#include <inlay/c/core.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct InlayOptimizer InlayOptimizer;

/// Sets a field of a rule or of `inlay::ops::Extras`, by its name in C++. The elements of `betas` are named "beta1",
/// "beta2" and "beta3". A field that no setting names has its default.
typedef struct {
  const char* name;
  double value;
} InlaySetting;

/// Parameters that share a rule.
typedef struct {
  const char* rule;  ///< The name of a struct in <inlay/ops/rules.h>, such as "AdamW".
  const InlaySetting* settings;
  int setting_count;
  int parameter_count;  ///< How many parameters it has. They follow those of the group before it.
} InlayGroup;

/// The arguments of one step. The options are those of `inlay::ops::StepOptions`, and each may be null or 0.
typedef struct {
  size_t struct_size;
  const DLTensor* const* gradients;  ///< One for each parameter; null skips it.
  const DLTensor *grad_scale, *found_inf, *lr, *grad_norm;
  double max_grad_norm;
} InlayStep;
#define INLAY_STEP_INIT {.struct_size = sizeof(InlayStep)}

/// Makes an optimizer, which allocates its state. The parameters' memory must outlive the optimizer.
InlayStatus inlay_optimizer_create(const DLTensor* const* parameters, int group_count, const InlayGroup* groups,
                                   InlayOptimizer** optimizer);

/// Like `inlay_optimizer_create`, but the state is in the caller's `f32` tensors, whose memory must outlive the
/// optimizer too. For each parameter, `state` has its count of steps, which is one element, and then its moments. The
/// caller initializes them, and may read or write them between steps.
InlayStatus inlay_optimizer_create_with_state(const DLTensor* const* parameters, int group_count,
                                              const InlayGroup* groups, int state_count, const DLTensor* const* state,
                                              InlayOptimizer** optimizer);

/// Gives a group a new rule with the same moments. Its parameters and extras stay: a setting that would change an extra
/// is refused.
InlayStatus inlay_optimizer_set_rule(InlayOptimizer* optimizer, int index, const InlayGroup* group);

/// Updates each parameter that has a gradient.
InlayStatus inlay_optimizer_step(InlayOptimizer* optimizer, const InlayStep* step, void* stream);

/// Gives one moment of a parameter, without a copy, and its name, which lasts as long as the optimizer. The caller
/// frees the tensor by its deleter. If `which` is past the last moment, both results are null.
InlayStatus inlay_optimizer_moment(const InlayOptimizer* optimizer, int parameter, int which, const char** name,
                                   DLManagedTensor** moment);

/// Gives how many steps have updated a parameter. Waits for the device.
InlayStatus inlay_optimizer_steps(const InlayOptimizer* optimizer, int parameter, int64_t* steps);
InlayStatus inlay_optimizer_set_steps(InlayOptimizer* optimizer, int parameter, int64_t steps, void* stream);

/// These write and read the state as a safetensors file, and wait for the device. A failed load changes nothing.
InlayStatus inlay_optimizer_save(const InlayOptimizer* optimizer, const char* path);
InlayStatus inlay_optimizer_load(InlayOptimizer* optimizer, const char* path);

void inlay_optimizer_free(InlayOptimizer* optimizer);

#ifdef __cplusplus
}
#endif
