#pragma once

#include <cstddef>
#include <cstdint>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/matmul.hpp>
#include <gemmet/view.hpp>
#include <memory>
#include <optional>

namespace gemmet {

namespace detail {
struct PackedState;
}

/// A matrix `[n, k]` of 4- or 8-bit weights, or a stack `[experts, n, k]` of them, laid out for one
/// device. It never changes, so threads and streams share it. Copies of it share their memory.
class GEMMET_API PackedWeights {
 public:
  /// It holds nothing, and every call refuses it.
  PackedWeights() = default;

  Device device() const;
  const Dims& shape() const;
  int bits() const;
  /// How many weights along k share a scale: the most, if groups differ.
  std::int64_t group_size() const;
  /// The device memory that it holds.
  std::size_t size_bytes() const;

  /// The same weights in new memory on the device of `ctx`.
  PackedWeights copy_to(Context& ctx) const;

 private:
  friend struct detail::PackedState;
  std::shared_ptr<const detail::PackedState> state_;
};

struct PackOptions {
  /// Of scales' shape, and any real floating-point dtype. The default is 2^(bits - 1).
  std::optional<ConstView> zeros = std::nullopt;
  /// 4 or 8.
  int bits = 4;
};

/// Packs the weights (code - zero) * scale. codes are u8 `[n, k]`, one a byte, and scales are
/// floats `[n, k / group]`. A leading dimension on each makes a stack of experts.
///
/// As in all the functions here, inputs are on the host or on the device of `ctx`, and the call
/// waits for its result.
GEMMET_API PackedWeights pack_weights(Context& ctx, const ConstView& codes, const ConstView& scales,
                                      const PackOptions& options = {});

struct QuantiseOptions {
  int bits = 4;
  /// It divides k, or is 0 for one group a row.
  std::int64_t group_size = 128;
  /// False gives each group a zero of its own, to span its least and its largest weight.
  bool symmetric = false;
};

/// Packs a float matrix `[n, k]`, or a stack, by rounding each weight to the nearest code.
GEMMET_API PackedWeights quantise_weights(Context& ctx, const ConstView& weights,
                                          const QuantiseOptions& options = {});

struct GptqOptions {
  /// i32 or i64 `[k]`: each input's group.
  std::optional<ConstView> g_idx = std::nullopt;
  int bits = 4;
  /// 1 stores each zero less 1, and 2 stores it as it is.
  int version = 1;
};

/// From a GPTQ checkpoint: i32 qweight `[k * bits / 32, n]`, i32 qzeros `[groups, n * bits / 32]`
/// and scales `[groups, n]`.
GEMMET_API PackedWeights pack_gptq(Context& ctx, const ConstView& qweight, const ConstView& qzeros,
                                   const ConstView& scales, const GptqOptions& options = {});

/// From an AWQ checkpoint: i32 qweight `[k, n / 8]`, i32 qzeros `[groups, n / 8]` and scales
/// `[groups, n]`.
GEMMET_API PackedWeights pack_awq(Context& ctx, const ConstView& qweight, const ConstView& qzeros,
                                  const ConstView& scales);

enum class GgufType : std::uint8_t { q4_0, q4_1, q8_0 };

/// From a GGUF tensor: u8 `[n, bytes of a row's blocks]`.
GEMMET_API PackedWeights pack_gguf(Context& ctx, const ConstView& blocks, GgufType type);

/// Writes the weights to an out of their shape, each rounded once. It waits for the result.
GEMMET_API void unpack_weights(Context& ctx, const PackedWeights& weights, const View& out);

/// matmul by the transpose of b: a is `[..., k]`, b is `[n, k]` and out is `[..., n]`.
/// a is f16 or bf16, or on the CPU f32 too. All else is as with a dense b.
GEMMET_API void matmul(Context& ctx, const ConstView& a, const PackedWeights& b, const View& out,
                       const MatmulOptions& options = {});

}  // namespace gemmet
