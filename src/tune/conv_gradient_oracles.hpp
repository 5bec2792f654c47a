#pragma once

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "tune/dot_product_oracle.hpp"

namespace gemmet::detail {

class ConvTransposeOracle final : public DotProductOracle<ConvTransposeProblem> {
 public:
  using DotProductOracle::DotProductOracle;

 private:
  std::vector<Addend> addends_of(const Dims& index) const override {
    const ConvTransposeProblem& conv = problem();
    const int rank = index.size();
    const std::int64_t channels = conv.w.size(0) / conv.groups;
    Dims in_x = index;
    in_x[1] = index[1] / conv.w.size(1) * channels;
    std::vector<Addend> addends;
    for (const Dims& tap : every_index(part_of(conv.w.shape, 2, rank))) {
      bool reaches = true;
      for (int dim = 2; dim < rank; ++dim) {
        const WindowAxis& axis = conv.window.at(dim);
        const std::int64_t start = index[dim] + axis.before - (tap[dim - 2] * axis.dilation);
        in_x[dim] = start / axis.stride;
        reaches = reaches && start >= 0 && start % axis.stride == 0 && in_x[dim] < conv.x.size(dim);
      }
      if (!reaches) continue;
      append_addends(addends, in_x, 1, joined({in_x[1], index[1] % conv.w.size(1)}, tap), 0,
                     channels);
    }
    return addends;
  }

  /// Among the channels, the nearest that a NaN must not reach is in the next group.
  std::int64_t neighbour_distance(int dim) const override {
    return dim == 1 ? problem().w.size(1) : 1;
  }
};

class FilterGradientOracle final : public DotProductOracle<FilterGradientProblem> {
 public:
  using DotProductOracle::DotProductOracle;

 private:
  std::int64_t filters_per_group() const { return problem().dw.size(0) / problem().groups; }

  std::vector<Addend> addends_of(const Dims& index) const override {
    const FilterGradientProblem& conv = problem();
    const int rank = index.size();
    const Dims pixels = joined({1, 1}, part_of(conv.dout.shape, 2, rank));
    Dims in_x = filled(rank, 0);
    in_x[1] = (index[0] / filters_per_group() * conv.dw.size(1)) + index[1];
    std::vector<Addend> addends;
    for (std::int64_t pixel = 0; pixel < count_of(pixels); ++pixel) {
      Dims in_dout = index_at(pixel, pixels);
      in_dout[1] = index[0];
      bool is_inside = true;
      for (int dim = 2; dim < rank; ++dim) {
        const WindowAxis& axis = conv.window.at(dim);
        in_x[dim] = (in_dout[dim] * axis.stride) + (index[dim] * axis.dilation) - axis.before;
        is_inside = is_inside && in_x[dim] >= 0 && in_x[dim] < conv.x.size(dim);
      }
      if (is_inside) append_addends(addends, in_x, 0, in_dout, 0);
    }
    return addends;
  }

  std::int64_t neighbour_distance(int dim) const override {
    return dim == 0 ? filters_per_group() : 1;
  }
};

}  // namespace gemmet::detail
