#include "backends/cpu/conv/packed_filters.hpp"

#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

PackedFilters::PackedFilters(const ConvProblem& problem, Product product, std::int64_t lanes)
    : is_dense(product == Product::dense),
      matrices(is_dense ? problem.groups : 1),
      columns(problem.w.size(0) / matrices),
      depth(count_of(problem.w.shape) / problem.w.size(0)),
      matrix_stride(round_up(columns, lanes) * depth) {}

Ref PackedFilters::pack(RecipeBase& recipe, const Ref& w, const Microkernels& kernels) const {
  const Ref packed =
      recipe.scratch(DType::f32, {matrices, matrix_stride}, {0, 1}, ConvProblem::position_of("w"));
  const int rank = w.rank();
  const Dims k_sizes = joined(part_of(w.shape, 2, rank), {w.size(1)});
  const Dims k_strides = joined(part_of(w.strides, 2, rank), {w.stride(1)});
  const auto copy_panels = [&](std::int64_t first, std::int64_t panels, std::int64_t width) {
    if (panels == 0 || width == 0) return;
    const auto shape_with = [&](std::int64_t last) {
      return joined(joined({matrices, panels}, k_sizes), {last});
    };
    const Dims padded = shape_with(round_up(width, kernels.lanes()));
    Dims strides = dense_strides(padded, row_major_order(padded.size()));
    strides[0] = matrix_stride;
    const Dims outer{columns * w.stride(0), width * w.stride(0)};
    recipe.copy(w.slice(0, first, 1)
                    .with(shape_with(width), joined(joined(outer, k_strides), {w.stride(0)})),
                packed.slice(1, first * depth, 1).with(padded, strides));
  };
  const std::int64_t rest = columns % kernels.panel_width();
  copy_panels(0, columns / kernels.panel_width(), kernels.panel_width());
  copy_panels(columns - rest, 1, rest);
  return packed;
}

}  // namespace gemmet::detail::cpu
