#pragma once

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct IndexingOperands {
  T x{};
  T indices{};
  T out{};

  static constexpr auto declaration() {
    using Self = IndexingOperands;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::indices, "indices", Use::read | Use::indices),
                      declare(&Self::out, "out", Use::read | Use::written)};
  }
};

enum class Indexing : std::uint8_t { gather, scatter, scatter_add };

/// Indices pick from the table along `axis`. The slices have the table's shape, with that of the
/// indices in place of the axis. A gather's table and a scatter's slices may be empty.
struct IndexingProblem final : ProblemOf<IndexingProblem, IndexingOperands> {
  static constexpr std::array<std::string_view, 3> names{"gather", "scatter", "scatter_add"};

  Indexing operation = Indexing::gather;
  int axis = 0;

  bool gathers() const { return operation == Indexing::gather; }
  const Operand& table() const { return gathers() ? x : out; }
  const Operand& slices() const { return gathers() ? out : x; }

  const char* name() const override { return gathers() ? "gather" : "scatter"; }
  void attributes(AttributeVisitor& visit) override {
    visit("operation", operation, names);
    visit("axis", axis);
  }
};

using IndexingArguments = ArgumentsFor<IndexingProblem>;

/// For a back end's list of the candidates for one operation.
template <Indexing Operation>
bool is_operation(const IndexingProblem& problem) {
  return problem.operation == Operation;
}

}  // namespace gemmet::detail
