#pragma once

// Level 3 on one triangle of a matrix.

#include "families/epilogue.hpp"

namespace gemmet::detail {

struct Triangle {
  bool is_upper = false;
  /// Whether the diagonal counts as ones, and is not touched.
  bool is_unit = false;

  void attributes(AttributeVisitor& visit) {
    visit("upper", is_upper);
    visit("unit", is_unit);
  }
  auto fields() const {
    const auto& [upper, unit] = *this;
    return std::tie(upper, unit);
  }
};

template <class T>
struct TriangularOperands {
  T a{};
  T out{};

  static constexpr auto declaration() {
    return std::array{declare(&TriangularOperands::a, "a", Use::read),
                      declare(&TriangularOperands::out, "out", Use::read | Use::written)};
  }
};

/// syrk: one triangle of out = alpha * a a^T + beta * out, where a may have no columns.
/// trsm: out = alpha * inverse(one triangle of a) * out.
struct TriangularProblem final : ProblemOf<TriangularProblem, TriangularOperands, Scalars> {
  bool is_trsm = false;
  Triangle triangle;
  /// Only the scalars. Here an alpha of 0 counts as a host's: the vendor then does not read a.
  Epilogue epilogue;

  const char* name() const override { return is_trsm ? "trsm" : "syrk"; }
  void attributes(AttributeVisitor& visit) override {
    visit("trsm", is_trsm);
    triangle.attributes(visit);
    epilogue.attributes(visit);
  }
};

/// One triangle of out = a. The rest of out stays.
struct CopyTriangleProblem final : ProblemOf<CopyTriangleProblem, TriangularOperands> {
  Triangle triangle;

  const char* name() const override { return "copy_triangle"; }
  void attributes(AttributeVisitor& visit) override { triangle.attributes(visit); }
};

using TriangularArguments = ArgumentsFor<TriangularProblem>;
using CopyTriangleArguments = ArgumentsFor<CopyTriangleProblem>;

inline bool is_trsm(const TriangularProblem& problem) { return problem.is_trsm; }

}  // namespace gemmet::detail
