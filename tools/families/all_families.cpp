// The one list of families. Each is defined in the file of its name.

#include <array>

#include "families/family.hpp"

namespace gemmet::tools {

extern const Family gemm_family;
extern const Family grouped_product_family;
extern const Family fused_product_family;
extern const Family convolution_family;
extern const Family elementwise_family;
extern const Family gated_layer_family;
extern const Family pooling_family;
extern const Family softmax_family;
extern const Family norm_family;
extern const Family arithmetic_family;
extern const Family attention_family;
extern const Family indexing_family;
extern const Family rope_family;
extern const Family reduction_family;
extern const Family routine_family;

std::span<const Family* const> all_families() {
  // clang-format off
  static constexpr std::array families{
      &gemm_family,
      &grouped_product_family,
      &fused_product_family,
      &convolution_family,
      &elementwise_family,
      &gated_layer_family,
      &pooling_family,
      &softmax_family,
      &norm_family,
      &arithmetic_family,
      &attention_family,
      &indexing_family,
      &rope_family,
      &reduction_family,
      &routine_family,
  };
  // clang-format on
  return families;
}

}  // namespace gemmet::tools
