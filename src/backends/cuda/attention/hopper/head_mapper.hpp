#pragma once

#include <algorithm>

#include "backends/cuda/attention/hopper/params.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {

/// All of a HeadMap but its address.
class HeadMapper {
 public:
  using HeadMap = kernels::hopper_attention::HeadMap;

  static bool takes(const Operand& input) {
    constexpr std::int64_t stride_limit = (std::int64_t{1} << 40) / element_bytes;
    return input.stride(3) == 1 && rows_are_aligned(input, 3) &&
           (input.stride(2) > 0 || input.size(2) == 1) &&
           std::ranges::all_of(std::array{0, 1, 2}, [&](int dim) {
             return input.size(dim) > 0 && input.size(dim) < kernels::hopper_attention::most_rows &&
                    input.stride(dim) >= 0 && input.stride(dim) < stride_limit;
           });
  }

  static std::int64_t vectors_in(const Operand& input) {
    return (reach_of(input.shape, input.strides).highest / vector_elements) + 1;
  }

  HeadMapper(const Operand& input, int box_rows, bool is_paged) {
    array_.box_rows = static_cast<std::uint32_t>(box_rows);
    array_.sizes[0] = static_cast<std::uint64_t>(input.size(3));
    if (is_paged) {
      const auto step = [&](int dim) {
        return static_cast<int>(input.stride(dim) / vector_elements);
      };
      map_ = {.map = {},
              .last_head = 0,
              .last_batch = 0,
              .page_step = step(0),
              .head_step = step(1),
              .row_step = step(2)};
      add_dimension(box_rows, input.stride(2));
      add_dimension(vectors_in(input), vector_elements);
      add_dimension(1, 0);
    } else {
      add_dimension(input.size(2), input.stride(2));
      map_.last_head = add_dimension(input.size(1), input.stride(1));
      map_.last_batch = add_dimension(input.size(0), input.stride(0));
    }
  }

  HeadMap at(void* data) const {
    HeadMap map = map_;
    map.map = tensor_map(array_, data);
    return map;
  }

 private:
  static constexpr int element_bytes = 2;
  static constexpr std::int64_t vector_elements = vector_bytes / element_bytes;

  /// Returns its last coordinate.
  int add_dimension(std::int64_t size, std::int64_t stride) {
    const bool is_single = size == 1 || stride == 0;
    array_.strides.at(array_.rank - 1) =
        static_cast<std::uint64_t>(is_single ? vector_bytes : stride * element_bytes);
    array_.sizes.at(array_.rank++) = static_cast<std::uint64_t>(is_single ? 1 : size);
    return is_single ? 0 : static_cast<int>(size - 1);
  }

  vendor::cuda::TiledArrayNd array_{.element_bytes = element_bytes, .rank = 1};
  HeadMap map_{};
};

}  // namespace gemmet::detail::cuda
