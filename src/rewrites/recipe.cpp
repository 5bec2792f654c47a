#include "rewrites/recipe.hpp"

#include <algorithm>
#include <gemmet/allocator.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/normalise.hpp"

namespace gemmet::detail {

Ref Ref::slice(int dim, std::int64_t begin, std::int64_t count, std::int64_t step) const {
  Ref result = *this;
  if (!present) return result;
  if (dim < 0) dim += rank();
  const std::int64_t skipped = begin * strides[dim] * bytes_of(dtype);
  result.place.offset += skipped;
  result.alignment =
      static_cast<std::uint8_t>(alignment_of(static_cast<std::uint64_t>(skipped), alignment));
  result.shape[dim] = count;
  if (count > 1) result.strides[dim] *= step;
  return result;
}

Ref Ref::with(const Dims& new_shape, const Dims& new_strides) const {
  Ref result = *this;
  if (!present) return result;
  result.shape = new_shape;
  result.strides = new_strides;
  return result;
}

Ref Ref::repeated_to(const Dims& target) const {
  Dims repeating = strides;
  for (int dim = 0; dim < rank(); ++dim) {
    if (shape[dim] == 1) repeating[dim] = 0;
  }
  return with(target, repeating);
}

Problem with_operands(Problem pattern, const Refs& operands) {
  for (const Slot slot : all_slots) pattern[slot] = static_cast<const Operand&>(operands[slot]);
  normalise(pattern);
  return pattern;
}

Refs Recipe::operands() const {
  Refs refs;
  for (const Slot slot : all_slots) {
    if (problem_[slot]) refs[slot] = {problem_[slot], {.slot = slot}};
  }
  return refs;
}

Ref Recipe::scratch(DType dtype, const Dims& shape, const Dims& order, std::optional<Slot> holds) {
  const Layout layout{dtype, shape, dense_strides(shape, order)};
  const std::size_t bytes = round_up(layout.span_bytes(), Allocator::alignment);
  buffers_.push_back({.bytes = bytes, .offset = scratch_bytes_, .holds = holds});
  scratch_bytes_ += bytes;
  return {{.present = true,
           .dtype = dtype,
           .alignment = vector_bytes,
           .shape = shape,
           .strides = layout.strides()},
          {.buffer = buffers_.size() - 1}};
}

Ref Recipe::stage(const Ref& source, const Dims& shape, const Dims& order) {
  const Ref staged = scratch(source.dtype, shape, order, source.place.slot);
  copy(source, staged);
  return staged;
}

void Recipe::elementwise(Kind kind, const Refs& operands, const Formula& formula) {
  Problem pattern;
  pattern.kind = kind;
  pattern.formula = formula;
  part(pattern, operands);
}

void Recipe::copy(const Ref& source, const Ref& destination) {
  elementwise(Kind::copy, {.a = source, .out = destination});
}

void Recipe::zero(const Ref& destination) { elementwise(Kind::fill, {.out = destination}); }

void Recipe::epilogue(const Refs& operands, const Formula& formula) {
  const bool only_moves = formula == Formula{} && !operands.bias && !operands.residual &&
                          operands.a.dtype == operands.out.dtype;
  elementwise(only_moves ? Kind::copy : Kind::epilogue, operands, formula);
}

void Recipe::part(const Problem& pattern, const Refs& operands) {
  step(nullptr, operands, pattern.formula);
  entries_.back().problem = with_operands(pattern, operands);
}

void Recipe::step(PlanPtr plan, const Refs& operands, const Formula& formula) {
  Sequence::Step step{.plan = std::move(plan),
                      .places = {},
                      .takes_alpha = formula.alpha != ScalarUse::none,
                      .takes_beta = formula.beta != ScalarUse::none};
  for (const Slot slot : all_slots) step.places[slot] = operands[slot].place;
  entries_.push_back({std::move(step), std::nullopt});
}

Offer Recipe::finish(const std::string& name) const {
  if (!planner_.can_plan_parts()) return refusal("too many rewrites deep");
  if (scratch_bytes_ > problem_.workspace_limit) return over_limit(scratch_bytes_);

  std::vector<Sequence::Step> steps;
  std::size_t step_bytes = 0;
  std::string main_part;
  for (const Entry& entry : entries_) {
    Sequence::Step step = entry.step;
    if (entry.problem) {
      Problem part = *entry.problem;
      part.workspace_limit = problem_.workspace_limit - scratch_bytes_;
      Offer planned = planner_.plan(part);
      if (!planned) return refusal("a part has no plan (" + planned.refusal + ")");
      step.plan = std::move(planned.plan);
      if (part.b) main_part = "(" + step.plan->name() + ")";
    }
    step.workspace_offset = scratch_bytes_;
    step_bytes = std::max(step_bytes, step.plan->workspace_bytes());
    steps.push_back(std::move(step));
  }
  return offer<Sequence>(name + main_part, scratch_bytes_ + step_bytes, buffers_, steps);
}

}  // namespace gemmet::detail
