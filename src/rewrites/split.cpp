#include "rewrites/split.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <gemmet/allocator.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/repeat.hpp"
#include "rewrites/split_fused_matmul.hpp"
#include "rewrites/split_grouped.hpp"
#include "rewrites/unfuse_packed.hpp"

namespace gemmet::detail {
namespace {

/// Whether every piece reads `ref`, one of `operands`, whole when out is cut along `dim`.
bool is_shared(const Refs<MatmulProblem>& operands, const Ref& ref, int dim) {
  const int rank = operands.out.rank();
  return (&ref == &operands.a && dim == rank - 1) || (&ref == &operands.b && dim == rank - 2);
}

bool is_shared(const Refs<FusedMatmulProblem>& operands, const Ref& ref, int dim) {
  const int rank = operands.out.rank();
  if (&ref == &operands.norm_scale || &ref == &operands.norm_bias) return true;
  if (&ref == &operands.b || &ref == &operands.gate) return dim == rank - 2;
  return &ref == &operands.a && dim == rank - 1;
}

bool is_shared(const Refs<PackedMatmulProblem>& operands, const Ref& ref, int /*dim*/) {
  return &ref != &operands.a && &ref != &operands.bias && &ref != &operands.residual &&
         &ref != &operands.out && &ref != &operands.gate_bias;
}

bool is_shared(const Refs<ConvProblem>& operands, const Ref& ref, int /*dim*/) {
  return &ref == &operands.w;
}

/// Only the columns are cut, which x and the 1-D operands lack.
bool is_shared(const Refs<GroupedMatmulProblem>& operands, const Ref& ref, int /*dim*/) {
  return &ref == &operands.x || ref.rank() == 1;
}

template <template <class> class Operands>
bool is_shared(const Operands<Ref>& /*operands*/, const Ref& /*ref*/, int /*dim*/) {
  return false;
}

/// The operands of `length` indices of out's dimension `dim`.
template <class Operands>
Operands piece_of(const Operands& whole, int dim, std::int64_t begin, std::int64_t length) {
  return map_operands(whole, [&](const Ref& ref) {
    return is_shared(whole, ref, dim) ? ref : ref.slice(dim, begin, length);
  });
}

/// The dimension of out whose cutting shrinks the operands most.
int dimension_to_cut(const MatmulProblem& problem) {
  return problem.out.rank() == 2 && problem.out.size(1) > problem.out.size(0) ? 1 : 0;
}

int dimension_to_cut(const ConvProblem& /*problem*/) { return 0; }

/// Cuts out's dimension `dim` into pieces of `length`, and a shorter one for the remainder.
template <class P>
Offer split(const P& problem, const Planner& planner, int dim, std::int64_t length) {
  const std::int64_t size = problem.operand(problem.family().output()).shape[dim];
  if (length >= size) return refusal("there is nothing to cut");
  if (!planner.can_plan_parts()) return refusal("too many rewrites deep");
  const std::int64_t count = size / length;

  Recipe recipe{problem, planner};
  const Refs<P> whole = recipe.operands();
  // The second piece is the least aligned of all, so its plan serves the others.
  const Refs<P> second = piece_of(whole, dim, length, length);
  const Offer piece = planner.plan(with_operands(problem, second));
  if (!piece) return refusal("a piece has no plan (" + piece.refusal + ")");
  const Offsets steps = offsets_of(second);
  recipe.template step<P>(std::make_shared<Repeat>(piece.plan, count, steps), whole, same_values);
  if (size % length == 0) return recipe.finish(fmt::format("split({})", piece.plan->name()));
  recipe.part(problem, piece_of(whole, dim, count * length, size % length), same_values);
  return recipe.finish("split");
}

/// Round lengths keep each piece as aligned as the whole, and fill the vendors' tiles.
std::int64_t round_length(std::int64_t most) {
  for (const std::int64_t multiple : {256, 16}) {
    if (most >= multiple) return most - (most % multiple);
  }
  return std::max<std::int64_t>(most, 1);
}

/// Cuts a problem into `pieces` or more.
template <class P>
Offer split_into(const P& problem, const Planner& planner, std::int64_t pieces) {
  const Dims& shape = problem.out.shape;
  const int dim = dimension_to_cut(problem);
  return split(problem, planner, dim, round_length(shape[dim] / pieces));
}

template <class P>
Offer split_to_int32(const P& problem, const Planner& planner) {
  if (!exceeds_int32(problem)) return refusal("all offsets fit 32 bits");
  return split_into(problem, planner, pieces_for_int32(problem));
}

template <class P>
Offer tile_if_over_limit(Offer whole, const P& problem, const Planner& planner) {
  // Tiles smaller than this spend their time on launches, and another plan does better.
  constexpr std::size_t least_tile_bytes = std::size_t{1} << 20U;
  if (whole.wanted_bytes == 0 || problem.workspace_limit < least_tile_bytes) return whole;
  // Half is left for the operand that is not cut, and for the vendor.
  const std::size_t pieces = divide_up(whole.wanted_bytes, problem.workspace_limit / 2);
  Offer tiled = split_into(problem, planner, static_cast<std::int64_t>(pieces));
  return tiled ? std::move(tiled) : std::move(whole);
}

/// A piece of one row is a vector, and needs no workspace at all.
template <class P>
Offer split_to_workspace(const P& problem, const Planner& planner) {
  // Both operands may be staged, and half of the limit is left for padding and the vendor.
  const std::int64_t row_bytes = count_of(without(problem.y.shape, 0)) * bytes_of(problem.y.dtype);
  const std::size_t share = problem.workspace_limit / 4;
  const auto rows = static_cast<std::int64_t>(share < Allocator::alignment ? 0 : share) / row_bytes;
  return split(problem, planner, 0, std::max<std::int64_t>(rows, 1));
}

}  // namespace

Offer split_rows(const VectorUpdateProblem& problem, const Planner& planner) {
  return split_to_workspace(problem, planner);
}

Offer split_rows(const SwapProblem& problem, const Planner& planner) {
  return split_to_workspace(problem, planner);
}

Offer split_batch(const MatmulProblem& problem, const Planner& planner) {
  const Dims& shape = problem.out.shape;
  if (shape.size() == 2) return refusal("there is no batch");
  const auto* const smallest = std::min_element(shape.begin(), shape.end() - 2);
  return split(problem, planner, static_cast<int>(smallest - shape.begin()), 1);
}

Offer split_along(const FusedMatmulProblem& problem, const Planner& planner, int dim,
                  std::int64_t length) {
  return split(problem, planner, dim, round_length(length));
}

Offer split_along(const PackedMatmulProblem& problem, const Planner& planner, int dim,
                  std::int64_t length) {
  return split(problem, planner, dim, round_length(length));
}

Offer split_packed_rows(const PackedMatmulProblem& problem, const Planner& planner) {
  const Dims& shape = problem.out.shape;
  if (shape.size() == 2) return refusal("the rows have one dimension");
  if (!planner.can_plan_parts()) return refusal("too many rewrites deep");
  const auto kept = std::max_element(shape.begin(), shape.end() - 1) - shape.begin();
  Recipe recipe{problem, planner};
  const Refs<PackedMatmulProblem> whole = recipe.operands();
  // One plan serves every dimension, so that a high rank does not make the rewrites deep.
  Refs<PackedMatmulProblem> least_aligned = whole;
  for (int dim = 0; dim + 1 < shape.size(); ++dim) {
    if (dim != kept) least_aligned = piece_of(least_aligned, dim, 1, 1);
  }
  Offer piece = planner.plan(with_operands(problem, least_aligned));
  if (!piece) return refusal("a piece has no plan (" + piece.refusal + ")");
  for (int dim = shape.size() - 2; dim >= 0; --dim) {
    if (dim == kept) continue;
    piece.plan =
        std::make_shared<Repeat>(piece.plan, shape[dim], offsets_of(piece_of(whole, dim, 1, 1)));
  }
  recipe.step<PackedMatmulProblem>(piece.plan, whole, same_values);
  return recipe.finish(fmt::format("split({})", piece.plan->name()));
}

Offer split_huge(const MatmulProblem& problem, const Planner& planner) {
  return split_to_int32(problem, planner);
}

Offer split_huge(const ConvProblem& problem, const Planner& planner) {
  return split_to_int32(problem, planner);
}

Offer split_columns(const GroupedMatmulProblem& problem, const Planner& planner,
                    std::int64_t length) {
  return split(problem, planner, -1, round_length(length));
}

Offer or_tiled(Offer whole, const MatmulProblem& problem, const Planner& planner) {
  return tile_if_over_limit(std::move(whole), problem, planner);
}

Offer or_tiled(Offer whole, const ConvProblem& problem, const Planner& planner) {
  return tile_if_over_limit(std::move(whole), problem, planner);
}

}  // namespace gemmet::detail
