#pragma once

// Random packed weights, and the conformance of products by them.

#include <map>

#include "core/packed_format.hpp"
#include "reference/packed.hpp"
#include "support/draw.hpp"
#include "support/fused_matmul.hpp"

namespace gemmet::test {

using detail::Zeros;

struct WeightsCase {
  /// `[n, k]` or `[experts, n, k]`.
  Dims shape;
  int bits = 4;
  /// 0 is one group a row.
  std::int64_t group = 128;
  /// Offsets are packed from GGUF's Q4_1, and so need 4 bits and f16 scales in groups of 32.
  Zeros zeros = Zeros::middle;
  DType scale_dtype = DType::bf16;
  /// Whether a `g_idx` scatters the groups, and makes their sizes uneven. This, or a group that
  /// does not divide k, is packed from GPTQ, and so needs whole zeros and a k that 8 divides.
  bool is_shuffled = false;
  /// Whether the weights are small integers.
  bool is_exact = false;
  /// Roughly the largest weight, if they are not.
  double size = 1;
  unsigned seed = 1;
};

/// Any case of this shape that can be packed.
WeightsCase draw_weights(Draw& draw, const Dims& shape);
std::string to_text(const WeightsCase& weights);

/// Plain codes, scales and zeros on the host. They may be edited before any function is called.
class RandomWeights {
 public:
  explicit RandomWeights(const WeightsCase& given);

  /// Through the public function that the case needs.
  PackedWeights pack(Context& ctx) const;
  /// The weights of one output, with the tolerances of `device` beside rows of `dtype`. They last
  /// until it is asked about another device or dtype.
  std::span<const reference::Expected> row(std::int64_t expert, std::int64_t output, Device device,
                                           DType dtype);

  WeightsCase spec;
  std::int64_t groups;
  /// `[experts, n, k]`.
  std::vector<std::uint8_t> codes;
  /// `[experts, n, groups]`, which the case's dtype holds.
  std::vector<float> scales;
  std::vector<float> zeros;
  /// `[experts, k]`. It depends on the case's shape and group alone, so that a gate can share it.
  std::vector<std::int32_t> group_of;

 private:
  PackedWeights pack_as_gptq(Context& ctx, const ConstView& typed_scales) const;
  PackedWeights pack_as_gguf(Context& ctx) const;

  std::pair<Device, DType> rows_for_{Device::cpu(), DType::f32};
  std::map<std::int64_t, std::vector<reference::Expected>> rows_;
};

/// As for dense weights. The case's b is unused, and its gating is `apart` if there is a gate.
std::set<std::string> conform(Context& ctx, const FusedCase& call, RandomWeights& b,
                              RandomWeights* gate = nullptr);

}  // namespace gemmet::test
