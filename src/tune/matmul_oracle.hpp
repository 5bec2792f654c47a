#pragma once

#include "families/matmul.hpp"
#include "tune/dot_product_oracle.hpp"

namespace gemmet::detail {

class MatmulOracle final : public DotProductOracle<MatmulProblem> {
 public:
  using DotProductOracle::DotProductOracle;

 private:
  static constexpr std::size_t a_scale = MatmulProblem::position_of("a_scale");
  static constexpr std::size_t b_scale = MatmulProblem::position_of("b_scale");

  std::vector<Addend> addends_of(const Dims& index) const override {
    Dims in_a = index;
    Dims in_b = index;
    in_a[-1] = in_b[-2] = 0;
    std::vector<Addend> addends;
    append_addends(addends, in_a, -1, in_b, -2);
    return addends;
  }

  double largest_integer(std::size_t position) const override {
    const bool is_scale = position == a_scale || position == b_scale;
    return is_scale ? 2 : DotProductOracle::largest_integer(position);
  }

  MatmulOptions options_at(const HostOperands& operands, const Dims& index) const override {
    MatmulOptions options = DotProductOracle::options_at(operands, index);
    options.a_scale = operands.view_at(a_scale, index);
    options.b_scale = operands.view_at(b_scale, index);
    return options;
  }
};

}  // namespace gemmet::detail
