#pragma once

#include <string>
#include <vector>

#include "plan/planner.hpp"
#include "rewrites/sequence.hpp"

namespace gemmet::detail {

/// An operand and where it lies: what a view is to a call, for use while planning.
struct Ref : Operand {
  Place place;

  /// `count` indices of a dimension, which may be counted from the end.
  Ref slice(int dim, std::int64_t begin, std::int64_t count, std::int64_t step = 1) const;
  /// Other dimensions over the same memory, from the same first element.
  Ref with(const Dims& new_shape, const Dims& new_strides) const;
  /// With each dimension of size 1 repeated to fill `target`.
  Ref repeated_to(const Dims& target) const;
};

using Refs = PerSlot<Ref>;

/// `pattern`, normalised, with `operands` in place of its own.
Problem with_operands(Problem pattern, const Refs& operands);

/// How a rewrite says what to run: scratch buffers, and smaller problems over them.
/// Nothing is planned until `finish`, when it is known how much workspace is left for the parts.
class Recipe {
 public:
  Recipe(const Problem& problem, const Planner& planner) : problem_(problem), planner_(planner) {}

  /// The caller's operands.
  Refs operands() const;

  /// A dense buffer. `holds` names the operand that its contents are made from, if only one.
  Ref scratch(DType dtype, const Dims& shape, const Dims& order,
              std::optional<Slot> holds = std::nullopt);
  /// A dense copy of one of the caller's operands, extended to `shape` with zeros.
  Ref stage(const Ref& source, const Dims& shape, const Dims& order);

  void copy(const Ref& source, const Ref& destination);
  void zero(const Ref& destination);
  /// Applies `formula` to `operands.a`, which may be `operands.out`.
  void epilogue(const Refs& operands, const Formula& formula);
  /// A problem like `pattern`, on other operands.
  void part(const Problem& pattern, const Refs& operands);
  /// A plan that the caller has made. It takes the scalars that `formula` has.
  void step(PlanPtr plan, const Refs& operands, const Formula& formula = {});

  /// The plan is called `name`, followed in brackets by the name of its product or convolution.
  Offer finish(const std::string& name) const;

 private:
  struct Entry {
    Sequence::Step step;
    /// What to plan, when the step has no plan yet.
    std::optional<Problem> problem;
  };

  void elementwise(Kind kind, const Refs& operands, const Formula& formula = {});

  const Problem& problem_;
  const Planner& planner_;
  std::vector<Sequence::Buffer> buffers_;
  std::vector<Entry> entries_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace gemmet::detail
