#include "optimizer/passes.h"

#include <inlay/trace.h>

#include <algorithm>

#include "arguments.h"

namespace inlay::ops {
namespace {

using Update = decltype(Rule::update);
using MaybeView = std::optional<AnyView>;

/// `piece.norms` is set. Gives whether the rule called `descend`.
bool run_rule(Update update, Rule::Piece& piece, const Tiles& numbers, const std::optional<Tile>& max_unorm) {
  bool descended = false;
  piece.descend = [&](const Tile& direction) {
    Tile rate = piece.lr;
    if (max_unorm) {
      const Tiles norms = piece.norms({direction, piece.parameter});
      const Tile limit = *max_unorm * norms[1];
      rate *= where(norms[0] > limit, limit / norms[0], 1);
    }
    piece.parameter -= rate * direction;
    descended = true;
  };
  update(piece, numbers);
  return descended;
}

struct PassVariant {
  BatchKind kind;
  Update update;
  int moments, pass;
  bool skip_zeros;

  bool operator==(const PassVariant&) const = default;
};

const Kernel pass_kernel("optimizer_step", [](AnyView table, View moments, AnyView counts, AnyView partials,
                                              AnyView norms, Tile scale, MaybeView grad_scale, MaybeView clip_scales,
                                              MaybeView found_inf, Tile lr, MaybeView lr_tensor, Tiles numbers,
                                              std::optional<Tile> max_unorm, PassVariant variant) {
  if (found_inf) exit_if(found_inf->at({0}).to(f32) != 0);
  const ProgramPiece own(table, variant.kind);
  // The parameter, and then the moments.
  std::vector<PieceView> arrays = {own.parameter()};
  for (int i = 0; i < variant.moments; ++i) arrays.push_back(own.moment(moments(i, all)));
  const Tile counter = own.piece_number(), step = counts.at({counter}) + 1, gradient = own.gradient().load();
  Tiles before;
  for (const PieceView& array : arrays) before.push_back(array.load());
  if (grad_scale) scale = scale / grad_scale->at({0});
  if (clip_scales) scale = scale * clip_scales->at({own.tensor_number()});

  Rule::Piece piece = {.parameter = before[0],
                       .gradient = gradient * scale,
                       .moments = Tiles(before.begin() + 1, before.end()),
                       .step = step.to(f64),
                       .lr = lr_tensor ? lr_tensor->at({0}) : lr};
  int call = 0, next_norm = 0;
  // What follows from the answers to this pass's call and to later ones is never stored, and so never computed.
  piece.norms = [&](const Tiles& tiles) {
    Tiles answers;
    for (size_t i = 0; i < tiles.size(); ++i) {
      if (call == variant.pass) partials.store({i, counter}, where(own.is_inside(), tiles[i] * tiles[i], 0).sum());
      answers.push_back(norms.at({next_norm++, own.tensor_number()}));
    }
    ++call;
    return answers;
  };
  run_rule(variant.update, piece, numbers, max_unorm);
  if (variant.pass != last_pass) return;

  for (size_t i = 0; i < arrays.size(); ++i) {
    const Tile after = (i == 0 ? piece.parameter : piece.moments[i - 1]).broadcast({piece_elements});
    arrays[i].store(variant.skip_zeros ? where(gradient == 0, before[i], after) : after);
  }
  counts.store({counter}, step);
});

}  // namespace

std::vector<int> trace_rule(const Rule& rule, const Extras& extras) {
  Trace trace("optimizer_step");
  auto number = [&] { return trace.scalar_parameter(f64, true); };
  const Shape shape = {piece_elements};
  Tiles numbers;
  std::generate_n(std::back_inserter(numbers), rule.numbers.size(), number);
  std::vector<int> calls;
  Rule::Piece piece = {zeros(shape), zeros(shape), Tiles(rule.moments.size(), zeros(shape)), zeros({}, f64), zeros({})};
  piece.norms = [&](const Tiles& tiles) {
    calls.push_back(static_cast<int>(tiles.size()));
    return Tiles(tiles.size(), zeros({}));
  };
  const bool limits = extras.max_unorm > 0;
  const bool descended = run_rule(rule.update, piece, numbers, limits ? std::optional(number()) : std::nullopt);

  const Arguments arguments("Optimizer");
  if (limits && !descended) arguments.refuse("max_unorm needs a rule that calls descend");
  if (piece.moments.size() != rule.moments.size()) arguments.refuse("the rule changes the number of its moments");
  piece.moments.push_back(piece.parameter);
  for (const Tile& result : piece.moments) result.broadcast(shape);
  return calls;
}

void launch_pass(const Batches& batches, const PassArguments& a, int pass) {
  const Target& target = a.counts.device().target();
  const int warps = std::min<int>(piece_elements / vector_elements, target.max_threads) / target.lanes;
  const auto scale = static_cast<float>(a.rule.maximize ? -a.scale : a.scale);
  const auto max_unorm = a.extras.max_unorm > 0 ? std::optional(a.extras.max_unorm) : std::nullopt;
  for (const auto& [kind, batch] : batches) {
    const PassVariant variant = {kind, a.rule.update, static_cast<int>(a.rule.moments.size()), pass,
                                 a.extras.skip_zeros};
    pass_kernel({.grid = {batch.programs}, .stream = a.stream, .warps = warps}, batch.table, a.moments, a.counts,
                a.partials, a.norms, scale, a.grad_scale, a.clip_scales, a.found_inf, static_cast<float>(a.rule.lr),
                a.lr, a.rule.numbers, max_unorm, variant);
  }
}

}  // namespace inlay::ops
