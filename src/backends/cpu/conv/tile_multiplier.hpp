#pragma once

#include <string>
#include <vector>

#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/conv/microkernel.hpp"
#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

/// The most columns of a strip.
inline constexpr std::int64_t strip_capacity = 256;

/// Where a tile lies in out, in elements.
struct TilePlace {
  std::int64_t rows;
  std::int64_t columns;
  /// The filter of its first element.
  std::int64_t filter;
  /// A row starts at the sum of its own offset and the common one.
  const std::int64_t* out_rows;
  std::int64_t out;
  const std::int64_t* residual_rows;
  std::int64_t residual;
};

/// What a tile's rows and columns are.
enum class TileAxes : std::uint8_t { pixels_by_filters, filters_by_pixels, pixels_by_pixels };

/// Runs microkernels, with a convolution's epilogue. In f32 a bias, a residual and a ReLU are
/// applied in registers, and another activation to the stored tile. Any other epilogue takes the
/// tile's rows from a buffer in the L1 cache.
class TileMultiplier : public Microkernels {
 public:
  /// `column_strides` are out's and the residual's, from one of a tile's columns to the next.
  TileMultiplier(const ConvProblem& problem, const Microkernels& kernels, TileAxes axes,
                 const OutputOperands<std::int64_t>& column_strides);

  void set_kernels(const Microkernels& kernels) { static_cast<Microkernels&>(*this) = kernels; }

  /// It sets the tile's output.
  void run(const EpilogueParams& params, MicroTile& tile, const TilePlace& place) const {
    if (narrow_ != nullptr) return run_narrowing(params, tile, place);
    if (!is_in_registers_) return run_buffered(params, tile, place);
    const auto floats = [](std::byte* first, std::int64_t offset) {
      return first == nullptr ? nullptr : reinterpret_cast<float*>(first) + offset;
    };
    TileOutput& output = tile.output = pattern_;
    output.out = floats(params.data.out, place.out);
    output.out_rows = place.out_rows;
    output.residual = floats(params.data.residual, place.residual);
    output.residual_rows = place.residual_rows;
    output.bias = floats(params.data.bias, place.filter * filter_bias_stride_);
    multiply(tile, place.rows, place.columns);
    if (activate_ != nullptr) activate_in_place(output.out, place);
  }

 private:
  void activate_in_place(float* out, const TilePlace& place) const;
  /// For a 16-bit out with no residual: the epilogue of f32 into a buffer, and then a conversion.
  void run_narrowing(const EpilogueParams& params, MicroTile& tile, const TilePlace& place) const;
  void run_buffered(const EpilogueParams& params, MicroTile& tile, const TilePlace& place) const;

  OutputOperands<std::int64_t> column_strides_;
  std::int64_t filter_bias_stride_;
  TileOutput pattern_;
  bool is_in_registers_;
  Activation activation_;
  /// Null if the microkernel's clamp is the whole activation.
  ActivateRow activate_ = nullptr;
  /// Null but for run_narrowing.
  LoadRow load_bias_ = nullptr;
  StoreRow narrow_ = nullptr;
  RowEpilogue epilogue_;
};

/// The rows of the next tile, when `left` remain. The last two tiles share theirs evenly, as one
/// of few rows waits on the latency of its FMAs.
inline std::int64_t next_tile_rows(std::int64_t left) {
  if (left <= tile_rows) return left;
  return left <= std::int64_t{2} * tile_rows ? (left + 1) / 2 : tile_rows;
}

/// The lanes of the variant that the planner asks for, or 0 if the microkernels cannot run it.
int lanes_for(const ConvProblem& problem, const Planner& planner);
inline constexpr const char* no_microkernel = "it is f64, or the processor lacks the vectors";
/// AVX2, on a processor that has more.
std::vector<std::string> narrower_vectors(const ConvProblem& problem, const Planner& planner);
/// As many threads as are worth waking.
std::int64_t workers_for(const ConvProblem& problem);

}  // namespace gemmet::detail::cpu
