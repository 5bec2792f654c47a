// The pipelined kernel on any mix of f32 and 16 bits. Each operand's dtype is a run-time parameter,
// so a row is widened once and stays in registers.

#include "backends/cuda/row_gradient/pipelined_norm.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A piece is a quad or one element. A thread has every `threads`-th, from its own number on.
template <int Width>
class MixedColumns {
 public:
  static constexpr int most_threads = mixed_tiling.most_threads;
  static constexpr bool shares_copies = true;
  static constexpr int pieces = mixed_tiling.per_thread / Width;
  using Values = float[pieces][Width];

  __device__ __forceinline__ MixedColumns(const NormBackwardParams& params,
                                          const BlockArrays& arrays, const RowGroup<true>& group,
                                          int columns)
      : params_(params), arrays_(arrays), group_(group), columns_(columns) {}

  __device__ __forceinline__ void load_scales() {
    for_all([&](int piece, int i) { scales_[piece][i] = 1; });
    if (params_.scale.data != nullptr) load(scales_, arrays_.scale, params_.scale.dtype, assign);
  }

  __device__ __forceinline__ void fetch(int row, char* slot) const {
    fetch_row<2>(params_.x, arrays_.x, row, columns_, group_, slot);
    fetch_row<2>(params_.dout, arrays_.dout, row, columns_, group_, slot);
    fetch_row<2>(params_.residual, arrays_.residual, row, columns_, group_, slot);
    fetch_row<2>(params_.dsum, arrays_.dsum, row, columns_, group_, slot);
  }

  __device__ __forceinline__ void begin(int row, const char* slot) {
    slot_ = slot;
    read(xs_, params_.x, arrays_.x.at(row), assign);
    if (params_.residual.data != nullptr) {
      read(xs_, params_.residual, arrays_.residual.at(row),
           [](float& x, float residual) { x = (x / 2) + (residual / 2); });
    }
    read(douts_, params_.dout, arrays_.dout.at(row), assign);
  }

  __device__ __forceinline__ NormSums<float> sums(
      const NormGradientRow<float>& coefficients) const {
    NormSums<float> sums{};
    for_all([&](int piece, int i) {
      const float term = coefficients.term(xs_[piece][i]);
      if (has(piece)) sums.add(term, douts_[piece][i] * scales_[piece][i]);
    });
    return sums;
  }

  __device__ __forceinline__ void finish(const NormGradientRow<float>& coefficients, int row) {
    for_all([&](int piece, int i) {
      const float normalised = coefficients.normalised(coefficients.term(xs_[piece][i]));
      dscales[piece][i] += douts_[piece][i] * normalised;
      dbiases[piece][i] += douts_[piece][i];
      xs_[piece][i] = coefficients.dx(normalised, douts_[piece][i] * scales_[piece][i]);
    });
    if (params_.dsum.data != nullptr) {
      read(xs_, params_.dsum, arrays_.dsum.at(row), [](float& dx, float dsum) { dx += dsum; });
    }
    if (params_.dx.data != nullptr) store(xs_, arrays_.dx.at(row), params_.dx.dtype);
    if (params_.dresidual.data != nullptr) {
      store(xs_, arrays_.dresidual.at(row), params_.dresidual.dtype);
    }
  }

  __device__ __forceinline__ void spill(const Values& sums, float* to) const {
    store(sums, to, DType::f32);
  }

  Values dscales = {};
  Values dbiases = {};

 private:
  template <class T>
  using Bits = std::conditional_t<Width == quad, std::conditional_t<sizeof(T) == 4, uint4, uint2>,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>>;

  __device__ __forceinline__ static void assign(float& value, float loaded) { value = loaded; }

  __device__ __forceinline__ bool has(int piece) const {
    return piece * group_.threads < (columns_ / Width) - group_.thread;
  }
  /// Calls `use(piece, i)`, also for the pieces past the row's end.
  template <class Use>
  __device__ __forceinline__ static void for_all(const Use& use) {
#pragma unroll
    for (int i = 0; i < pieces * Width; ++i) use(i / Width, i % Width);
  }

  /// Calls `use(value, loaded)`, with 0 past the row's end.
  template <class Use>
  __device__ __forceinline__ void load(Values& values, const char* row, DType dtype,
                                       const Use& use) const {
    with_type(dtype, [&](auto type) {
      using T = decltype(type);
      const auto* const own = reinterpret_cast<const Bits<T>*>(row) + group_.thread;
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        Bits<T> bits{};
        if (has(piece)) bits = own[piece * group_.threads];
        float wide[Width];
        widen_all(as_chunk<T>(bits), wide);
#pragma unroll
        for (int i = 0; i < Width; ++i) use(values[piece][i], wide[i]);
      }
    });
  }
  /// From the slot's copy of the row that starts at `first`.
  template <class Use>
  __device__ __forceinline__ void read(Values& values, const PipelinedArray& array,
                                       const char* first, const Use& use) const {
    load(values, slot_ + array.offset + skew_of(first), array.dtype, use);
  }

  __device__ __forceinline__ void store(const Values& values, void* row, DType dtype) const {
    with_type(dtype, [&](auto type) {
      using T = decltype(type);
      auto* const own = static_cast<Chunk<T, Width>*>(row) + group_.thread;
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        if (has(piece)) own[piece * group_.threads] = narrowed<T>(values[piece]);
      }
    });
  }

  const NormBackwardParams& params_;
  const BlockArrays& arrays_;
  const RowGroup<true>& group_;
  int columns_;
  Values scales_;
  const char* slot_;
  Values xs_;
  Values douts_;
};

}  // namespace

PipelinedNorm mixed_norm(const NormBackwardParams& params, bool is_aligned, const Target& target) {
  return is_aligned ? pipelined_norm_of<MixedColumns<quad>>(params, target)
                    : pipelined_norm_of<MixedColumns<1>>(params, target);
}

}  // namespace gemmet::detail::cuda::kernels
