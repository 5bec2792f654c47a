// The pipelined kernel on rows that are all of one 16-bit dtype. Those have the fewest bytes to
// hide their arithmetic behind, so the dtype is known at compile time, and each pass reads the row
// from its slot, which leaves the registers to twice as many columns.

#include "backends/cuda/row_gradient/pipelined_norm.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A piece is 8 columns. In an aligned row it is a vector, which the thread has copied itself. In
/// any other its columns are a warp apart, so that accesses of one element coalesce.
template <class T, bool IsAligned>
class NarrowColumns {
 public:
  static constexpr int most_threads = narrow_tiling.most_threads;
  static constexpr bool shares_copies = !IsAligned;
  static constexpr int width = 8;
  static constexpr int pieces = narrow_tiling.per_thread / width;
  using Piece = float[width];

  __device__ __forceinline__ NarrowColumns(const NormBackwardParams& params,
                                           const BlockArrays& arrays, const RowGroup<true>& group,
                                           int columns)
      : params_(params),
        arrays_(arrays),
        group_(group),
        columns_(columns),
        first_(IsAligned ? width * group.thread
                         : (width * (group.thread & -32)) + (group.thread % 32)) {}

  __device__ __forceinline__ void load_scales() {
    // No branch parts the pieces, so that their loads are in flight together.
    const auto load_as = [&](auto type) {
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        const int column = column_of(piece);
        load(reinterpret_cast<const decltype(type)*>(arrays_.scale), column < columns_ ? column : 0,
             scales_[piece]);
      }
    };
    if (params_.scale.data == nullptr) {
#pragma unroll
      for (int i = 0; i < pieces * width; ++i) scales_[i / width][i % width] = 1;
    } else if (params_.scale.dtype == DType::f32) {
      load_as(float{});
    } else {
      load_as(T{});
    }
  }

  __device__ __forceinline__ void fetch(int row, char* slot) const {
    const auto copy = [&](const PipelinedArray& array, const BlockRows& rows, bool is_broadcast) {
      if constexpr (IsAligned) {
        const char* const from = rows.at(row);
        const unsigned to = shared_address(slot) + array.offset;
        for_each([&](int /*piece*/, unsigned column) {
          fetch_vector(to + (2 * column), from + (2 * column), 16, is_broadcast);
        });
      } else {
        fetch_row<pieces>(array, rows, row, columns_, group_, slot);
      }
    };
    copy(params_.x, arrays_.x, false);
    copy(params_.dout, arrays_.dout, params_.row_pitch.dout == 0);
    if (params_.dsum.data != nullptr) copy(params_.dsum, arrays_.dsum, false);
  }

  __device__ __forceinline__ void begin(int row, const char* slot) {
    slot_ = slot;
    x_ = held(params_.x, arrays_.x, row);
    dout_ = held(params_.dout, arrays_.dout, row);
  }

  __device__ __forceinline__ NormSums<float> sums(
      const NormGradientRow<float>& coefficients) const {
    NormSums<float> sums{};
    for_each([&](int piece, int column) {
      Piece xs;
      Piece douts;
      load(x_, column, xs);
      load(dout_, column, douts);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (has(column, i)) sums.add(coefficients.term(xs[i]), douts[i] * scales_[piece][i]);
      }
    });
    return sums;
  }

  __device__ __forceinline__ void finish(const NormGradientRow<float>& coefficients, int row) {
    T* const dx = reinterpret_cast<T*>(arrays_.dx.at(row));
    const T* const dsum = held(params_.dsum, arrays_.dsum, row);
    for_each([&](int piece, int column) {
      Piece values;
      Piece douts;
      load(x_, column, values);
      load(dout_, column, douts);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        const float normalised = coefficients.normalised(coefficients.term(values[i]));
        dscales[piece][i] += douts[i] * normalised;
        dbiases[piece][i] += douts[i];
        values[i] = coefficients.dx(normalised, douts[i] * scales_[piece][i]);
      }
      if (params_.dsum.data != nullptr) {
        load(dsum, column, douts);
#pragma unroll
        for (int i = 0; i < width; ++i) values[i] += douts[i];
      }
      if (params_.dx.data != nullptr) store(values, dx, column);
    });
  }

  __device__ __forceinline__ void spill(const Piece (&sums)[pieces], float* to) const {
    for_each([&](int piece, int column) { store(sums[piece], to, column); });
  }

  Piece dscales[pieces] = {};
  Piece dbiases[pieces] = {};

 private:
  __device__ __forceinline__ int column_of(int piece) const {
    return first_ + (piece * width * group_.threads);
  }
  /// Calls `use(piece, its first column)`.
  template <class Use>
  __device__ __forceinline__ void for_each(const Use& use) const {
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      if (const int column = column_of(piece); column < columns_) use(piece, column);
    }
  }
  __device__ __forceinline__ bool has(int column, int i) const {
    return IsAligned || 32 * i < columns_ - column;
  }

  __device__ __forceinline__ const T* held(const PipelinedArray& array, const BlockRows& rows,
                                           int row) const {
    return reinterpret_cast<const T*>(slot_ + array.offset +
                                      (IsAligned ? 0 : skew_of(rows.at(row))));
  }

  template <class Element>
  __device__ __forceinline__ void load(const Element* row, int column, Piece& values) const {
    if constexpr (!IsAligned) {
#pragma unroll
      for (int i = 0; i < width; ++i)
        values[i] = has(column, i) ? (row + column)[32 * i] : Element{};
    } else {
      using Vectors = Chunk<uint4, sizeof(Element) / 2>;
      widen_all(as_chunk<Element>(*reinterpret_cast<const Vectors*>(row + column)), values);
    }
  }

  template <class Element>
  __device__ __forceinline__ void store(const Piece& values, Element* row, int column) const {
    if constexpr (IsAligned) {
      *reinterpret_cast<Chunk<Element, width>*>(row + column) = narrowed<Element>(values);
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (has(column, i)) (row + column)[32 * i] = static_cast<Element>(values[i]);
      }
    }
  }

  const NormBackwardParams& params_;
  const BlockArrays& arrays_;
  const RowGroup<true>& group_;
  int columns_;
  int first_;
  Piece scales_[pieces];
  const char* slot_;
  const T* x_;
  const T* dout_;
};

template <class T>
PipelinedNorm narrow_norm_of(const NormBackwardParams& params, bool is_aligned,
                             const Target& target) {
  return is_aligned ? pipelined_norm_of<NarrowColumns<T, true>>(params, target)
                    : pipelined_norm_of<NarrowColumns<T, false>>(params, target);
}

}  // namespace

PipelinedNorm narrow_norm(const NormBackwardParams& params, bool is_aligned, const Target& target) {
  return params.x.dtype == DType::f16 ? narrow_norm_of<__half>(params, is_aligned, target)
                                      : narrow_norm_of<__nv_bfloat16>(params, is_aligned, target);
}

}  // namespace gemmet::detail::cuda::kernels
