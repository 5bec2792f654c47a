#include "rewrites/recipe.hpp"

#include <algorithm>
#include <gemmet/allocator.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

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

StepValues scalars_for(const Epilogue& epilogue) {
  return [takes_alpha = epilogue.alpha != ScalarUse::none,
          takes_beta = epilogue.beta != ScalarUse::none](const AnyValues& outer) {
    auto scalars = outer.as<Scalars>();
    if (!takes_alpha) scalars.alpha = Scalars{}.alpha;
    if (!takes_beta) scalars.beta = Scalars{}.beta;
    return AnyValues{scalars};
  };
}

Ref RecipeBase::operand(std::size_t position) const {
  const Operand& given = problem_.operand(position);
  return given ? Ref{given, {.operand = position}} : Ref{};
}

Ref RecipeBase::scratch(DType dtype, const Dims& shape, const Dims& order,
                        std::optional<std::size_t> holds) {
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

Ref RecipeBase::stage(const Ref& source, const Dims& shape, const Dims& order) {
  const Ref staged = scratch(source.dtype, shape, order, source.place.operand);
  copy(source, staged);
  return staged;
}

void RecipeBase::copy(const Ref& source, const Ref& destination) {
  part(CopyProblem{}, {.x = source, .out = destination}, constant(NoValues{}));
}

void RecipeBase::zero(const Ref& destination) {
  part(FillProblem{}, {.out = destination}, constant(FillValues{}));
}

void RecipeBase::add_epilogue(const Refs<EpilogueProblem>& operands, const Epilogue& epilogue) {
  const bool only_moves = epilogue == Epilogue{} && !operands.bias && !operands.residual &&
                          operands.x.dtype == operands.out.dtype;
  if (only_moves) return copy(operands.x, operands.out);
  EpilogueProblem pass;
  pass.epilogue = epilogue;
  part(pass, operands, scalars_for(epilogue));
}

void RecipeBase::add(PlanPtr plan, std::unique_ptr<Problem> problem, std::span<const Ref> operands,
                     StepValues values) {
  Sequence::Step step{.plan = std::move(plan), .places = {}, .values = std::move(values)};
  for (const Ref& ref : operands) step.places.push_back(ref.place);
  entries_.push_back({std::move(step), std::move(problem)});
}

Offer RecipeBase::finish(const std::string& name) const {
  if (!planner_.can_plan_parts()) return refusal("too many rewrites deep");
  if (scratch_bytes_ > problem_.workspace_limit) return over_limit(scratch_bytes_);

  std::vector<Sequence::Step> steps;
  std::size_t step_bytes = 0;
  std::string main_part;
  for (const Entry& entry : entries_) {
    Sequence::Step step = entry.step;
    if (entry.problem) {
      const std::unique_ptr<Problem> part = entry.problem->clone();
      part->workspace_limit = problem_.workspace_limit - scratch_bytes_;
      Offer planned = planner_.plan(*part);
      if (!planned) return refusal("a part has no plan (" + planned.refusal + ")");
      step.plan = std::move(planned.plan);
      if (part->is_tunable()) main_part = "(" + step.plan->name() + ")";
    }
    step.workspace_offset = scratch_bytes_;
    step_bytes = std::max(step_bytes, step.plan->workspace_bytes());
    steps.push_back(std::move(step));
  }
  return offer<Sequence>(problem_.family(), name + main_part, scratch_bytes_ + step_bytes, buffers_,
                         steps);
}

}  // namespace gemmet::detail
