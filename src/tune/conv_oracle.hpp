#pragma once

#include "families/conv.hpp"
#include "tune/dot_product_oracle.hpp"

namespace gemmet::detail {

class ConvOracle final : public DotProductOracle<ConvProblem> {
 public:
  using DotProductOracle::DotProductOracle;

 private:
  std::int64_t filters_per_group() const { return problem().w.size(0) / problem().groups; }

  /// Taps that fall on the padding have none.
  std::vector<Addend> addends_of(const Dims& index) const override {
    const ConvProblem& conv = problem();
    const int rank = index.size();
    Dims in_x = index;
    in_x[1] = index[1] / filters_per_group() * conv.w.size(1);
    std::vector<Addend> addends;
    for (const Dims& tap : every_index(part_of(conv.w.shape, 2, rank))) {
      bool is_inside = true;
      for (int dim = 2; dim < rank; ++dim) {
        const WindowAxis& axis = conv.window.at(dim);
        in_x[dim] = (index[dim] * axis.stride) + (tap[dim - 2] * axis.dilation) - axis.before;
        is_inside = is_inside && in_x[dim] >= 0 && in_x[dim] < conv.x.size(dim);
      }
      if (is_inside) append_addends(addends, in_x, 1, joined({index[1], 0}, tap), 1);
    }
    return addends;
  }

  /// Among the filters, the nearest that a NaN must not reach is in the next group.
  std::int64_t neighbour_distance(int dim) const override {
    return dim == 1 ? filters_per_group() : 1;
  }
};

}  // namespace gemmet::detail
