#pragma once

#include <string>
#include <vector>

#include "families/elementwise.hpp"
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

template <class P>
using Refs = P::template Operands<Ref>;

/// `pattern`, normalised, with `operands` in place of its own.
template <class P>
P with_operands(P pattern, const Refs<P>& operands) {
  pattern.named() = map_operands(operands, [](const Ref& ref) -> Operand { return ref; });
  pattern.normalise();
  return pattern;
}

/// A step's values that are its caller's.
inline AnyValues same_values(const AnyValues& outer) { return outer; }

/// A step's values that are the same at every run.
template <class Values>
StepValues constant(const Values& values) {
  return [any = AnyValues{values}](const AnyValues& /*outer*/) { return any; };
}

/// The caller's alpha and beta, where `epilogue` has them, and else 1 and 0.
StepValues scalars_for(const Epilogue& epilogue);

/// The part of a Recipe that does not depend on the caller's family.
class RecipeBase {
 public:
  /// A dense buffer. `holds` is the one operand of the caller's that its contents are made from.
  Ref scratch(DType dtype, const Dims& shape, const Dims& order,
              std::optional<std::size_t> holds = std::nullopt);
  /// A dense copy of one of the caller's operands, padded to `shape` with zeros.
  Ref stage(const Ref& source, const Dims& shape, const Dims& order);

  void copy(const Ref& source, const Ref& destination);
  void zero(const Ref& destination);

  /// A problem of any family, like `pattern` but on other operands.
  template <class Q>
  void part(Q pattern, const Refs<Q>& operands, StepValues values) {
    pattern.set_batch_invariant(problem_.batch_invariant);
    add(nullptr, with_operands(std::move(pattern), operands).clone(), to_array(operands),
        std::move(values));
  }

  /// A plan of the family of Q that the caller has made.
  template <class Q>
  void step(PlanPtr plan, const Refs<Q>& operands,
            StepValues values = constant(typename Q::Values{})) {
    add(std::move(plan), nullptr, to_array(operands), std::move(values));
  }

  /// The plan is called `name`, followed in brackets by the name of its GEMM or convolution.
  Offer finish(const std::string& name) const;

 protected:
  RecipeBase(const Problem& problem, const Planner& planner)
      : problem_(problem), planner_(planner) {}

  Ref operand(std::size_t position) const;
  void add_epilogue(const Refs<EpilogueProblem>& operands, const Epilogue& epilogue);

 private:
  struct Entry {
    Sequence::Step step;
    /// What to plan, when the step has no plan yet.
    std::shared_ptr<const Problem> problem;
  };

  void add(PlanPtr plan, std::unique_ptr<Problem> problem, std::span<const Ref> operands,
           StepValues values);

  const Problem& problem_;
  const Planner& planner_;
  std::vector<Sequence::Buffer> buffers_;
  std::vector<Entry> entries_;
  std::size_t scratch_bytes_ = 0;
};

/// How a rewrite says what to run: scratch buffers, and smaller problems over them.
/// Nothing is planned until `finish`, when it is known how much workspace is left for the parts.
template <class P>
class Recipe : public RecipeBase {
 public:
  Recipe(const P& problem, const Planner& planner) : RecipeBase(problem, planner) {}

  /// The caller's operands.
  Refs<P> operands() const {
    Refs<P> refs;
    for (std::size_t i = 0; i < P::declared_family.roles.size(); ++i) {
      operand_at(refs, i) = operand(i);
    }
    return refs;
  }

  /// The caller's values, if the family of `pattern` has the same kind, and else its defaults.
  template <class Q>
  static StepValues values_for(const Q& pattern) {
    if constexpr (!std::is_same_v<typename Q::Values, typename P::Values>) {
      return constant(typename Q::Values{});
    } else if constexpr (std::is_same_v<typename Q::Values, Scalars> &&
                         requires { pattern.epilogue; }) {
      return scalars_for(pattern.epilogue);
    } else {
      return same_values;
    }
  }

  using RecipeBase::part;
  template <class Q>
  void part(const Q& pattern, const Refs<Q>& operands) {
    part(pattern, operands, values_for(pattern));
  }

  /// Applies `epilogue`, with the caller's scalars, to `operands.x`, which may be `operands.out`.
  void epilogue(const Refs<EpilogueProblem>& operands, const Epilogue& epilogue)
    requires std::is_same_v<typename P::Values, Scalars>
  {
    add_epilogue(operands, epilogue);
  }
};

}  // namespace gemmet::detail
