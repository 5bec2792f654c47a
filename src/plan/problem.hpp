#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "plan/attributes.hpp"
#include "plan/declaration.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail {

/// Whether a family's operands are all broadcast to one rank, of 2 or more.
enum class Ranks : bool { one, own };

/// A set of operations with the same operands and attributes. There is one object a family, so its
/// address identifies it.
struct Family {
  std::span<const Role> roles;
  /// Whether the tuner searches its plans, and stores and records hold its problems.
  bool is_tunable = false;
  Ranks ranks = Ranks::one;

  /// The position of the first operand that is written.
  constexpr std::size_t output() const {
    std::size_t position = 0;
    while (!roles[position].is(Use::written)) ++position;
    return position;
  }

  /// The position of a backward pass's dout.
  constexpr std::optional<std::size_t> upstream() const {
    for (std::size_t position = 0; position < roles.size(); ++position) {
      if (roles[position].is(Use::upstream)) return position;
    }
    return std::nullopt;
  }
};

/// A checked call with no pointers in it: what plans are made for and cached by. Its output is
/// never empty: in a backward pass, neither dout nor all of the gradients. This is the side that
/// generic code sees; src/families/ has the concrete types.
class Problem {
 public:
  virtual ~Problem() = default;

  virtual const Family& family() const = 0;
  /// The operation, such as "max_pool".
  virtual const char* name() const = 0;
  virtual std::unique_ptr<Problem> clone() const = 0;
  /// Declares all that decides a plan, but for the operands and the four fields below.
  virtual void attributes(AttributeVisitor& visit) = 0;

  /// By position in the family's declaration.
  virtual const Operand& operand(std::size_t position) const = 0;
  Operand& operand(std::size_t position) {
    return const_cast<Operand&>(std::as_const(*this).operand(position));
  }
  std::size_t operand_count() const { return family().roles.size(); }

  /// Brings it to the one form that candidates see, without moving any operand's first element.
  /// The stride of a dimension of size 1 becomes 0, and the family simplifies the rest.
  void normalise();

  /// Gradients sum over the batch, so a backward pass takes its usual plan under the option too.
  void set_batch_invariant(bool enabled) { batch_invariant = enabled && !family().upstream(); }

  bool is_tunable() const { return family().is_tunable; }
  template <class P>
  bool is() const {
    return &family() == &P::declared_family;
  }
  /// Null if it is of another family.
  template <class P>
  const P* as() const {
    return is<P>() ? static_cast<const P*>(this) : nullptr;
  }

  friend bool operator==(const Problem& left, const Problem& right);

  bool deterministic = true;
  /// Whether each row's bits must depend on nothing but that row and the weights.
  bool batch_invariant = false;
  std::size_t workspace_limit = 0;
  /// Which tuning store has a say in the plan, or 0 for none.
  std::uint32_t store = 0;

 protected:
  Problem() = default;
  Problem(const Problem&) = default;
  Problem& operator=(const Problem&) = default;

 private:
  virtual void simplify() {}
};

/// For a family that takes nothing at a run but its operands.
struct NoValues {};

enum class Tunable : bool { no, yes };

/// The base of a family's problem `Self`, whose operands it holds by name. `RunValues` is what a
/// run is given beside their addresses, and no plan depends on: alpha, say, or epsilon.
template <class Self, template <class> class DeclaredOperands, class RunValues = NoValues,
          Tunable IsTunable = Tunable::no, Ranks DeclaredRanks = Ranks::one>
class ProblemOf : public Problem, public DeclaredOperands<Operand> {
 public:
  template <class T>
  using Operands = DeclaredOperands<T>;
  using Values = RunValues;

  static constexpr Family declared_family{roles_of<DeclaredOperands>, IsTunable == Tunable::yes,
                                          DeclaredRanks};

  /// The position of the operand of this name.
  static consteval std::size_t position_of(std::string_view name) {
    std::size_t position = 0;
    while (roles_of<DeclaredOperands>.at(position).name != name) ++position;
    return position;
  }

  const Family& family() const final { return declared_family; }
  std::unique_ptr<Problem> clone() const final {
    return std::make_unique<Self>(static_cast<const Self&>(*this));
  }
  using Problem::operand;
  const Operand& operand(std::size_t position) const final { return operand_at(named(), position); }

  Operands<Operand>& named() { return *this; }
  const Operands<Operand>& named() const { return *this; }
  /// Each operand's stride in one dimension, or 0 where it is absent.
  Operands<std::int64_t> strides_along(int dim) const {
    return map_operands(named(), [dim](const Operand& one) { return one.stride(dim); });
  }

 private:
  friend Self;
  ProblemOf() = default;
};

/// Calls `visit` with each operand that is present.
template <class SomeProblem, class Visit>
void for_each_operand(SomeProblem& problem, const Visit& visit) {
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    if (auto& operand = problem.operand(position)) visit(operand);
  }
}

/// For the visitors that change nothing.
inline void read_attributes(const Problem& problem, AttributeVisitor& visit) {
  const_cast<Problem&>(problem).attributes(visit);
}

/// Reorders every operand's dimensions.
void permute(Problem& problem, const Dims& order);
/// Whether some operand's elements or offsets do not fit 32 bits.
bool exceeds_int32(const Problem& problem);

}  // namespace gemmet::detail
