// Element-wise arithmetic with broadcasting. The linear index space is cut into 16-byte chunks that
// are aligned in out, whatever the rows' length. A contiguous operand with out's alignment streams
// as whole vectors. Any other, such as a broadcast row or column, is gathered through the caches.

#include "backends/cuda/arithmetic/arithmetic.hpp"
#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Two loads in flight for each input hide DRAM's latency. More cost occupancy.
constexpr int chunks_per_thread = 2;

template <class T>
using Vector = Chunk<T, per_vector<T>>;

/// What the launcher works out from the addresses.
struct Streaming {
  /// How many elements the first chunk starts before index 0.
  int lead;
  bool a;
  bool b;
  bool out;
};

template <class T>
__host__ __device__ __forceinline__ bool is_aligned(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
}

template <class T>
__device__ __forceinline__ uint4 bits_of(const Vector<T> chunk) {
  uint4 bits;
  memcpy(&bits, &chunk, sizeof bits);
  return bits;
}

/// Where a linear index lies in one operand.
template <class Index>
struct Location {
  Index offset;
  /// The elements from there to the end of the row.
  Index rest_of_row;
};

template <class Index>
__device__ __forceinline__ Location<Index> locate(const ArithmeticParams& params,
                                                  const ArithmeticOperand& operand, Index index) {
  const Index column = params.sizes[0].divmod(index);
  Index offset = column * static_cast<Index>(operand.strides[0]);
  int dim = 1;
#pragma unroll 1
  for (; dim + 1 < params.rank; ++dim) {
    offset += params.sizes[dim].divmod(index) * static_cast<Index>(operand.strides[dim]);
  }
  return {offset + (index * static_cast<Index>(operand.strides[dim])),
          static_cast<Index>(params.sizes[0].value) - column};
}

/// Calls `visit(i, element)` for those of a chunk's elements that exist. It is the slow path, for
/// chunks that cross a row's end or the array's.
template <class T, class Index, class Visit>
__device__ __forceinline__ void for_each_element(const ArithmeticParams& params,
                                                 const ArithmeticOperand& operand, Index first,
                                                 const Visit& visit) {
  Location<Index> at{0, 0};
#pragma unroll
  for (int i = 0; i < per_vector<T>; ++i) {
    if (first + i < 0 || first + i >= static_cast<Index>(params.count)) continue;
    if (at.rest_of_row == 0) {
      at = locate(params, operand, first + i);
    } else {
      at.offset += static_cast<Index>(operand.strides[0]);
    }
    --at.rest_of_row;
    visit(i, static_cast<T*>(operand.data) + at.offset);
  }
}

template <class T, class Index>
__device__ __forceinline__ bool is_whole(const ArithmeticParams& params, Index first) {
  return first >= 0 && first + per_vector<T> <= static_cast<Index>(params.count);
}

/// Chunks stay packed until they are used: unpacking one would wait for its load.
template <class T, class Index>
__device__ __forceinline__ uint4 stream(const ArithmeticOperand& input, Index first) {
  return *reinterpret_cast<const uint4*>(static_cast<const T*>(input.data) + first);
}

/// Whether an input has one value a row, so that a chunk of more than two elements has at most two.
template <class T>
__device__ __forceinline__ bool is_column(const ArithmeticParams& params,
                                          const ArithmeticOperand& input) {
  return per_vector<T> > 2 && input.strides[0] == 0 && params.sizes[0].value >= per_vector<T>;
}

/// Over short rows most of a column's values come from DRAM. A load of one would first wait for the
/// streams' scoreboard, and so add a second DRAM latency; a prefetch does not wait.
template <class T, class Index>
__device__ __forceinline__ void prefetch_column(const ArithmeticParams& params,
                                                const ArithmeticOperand& input, Index first) {
  constexpr int longest_row = 1024;
  if (input.data == nullptr || !is_column<T>(params, input) ||
      params.sizes[0].value > longest_row || !is_whole<T>(params, first)) {
    return;
  }
  const T* const value = static_cast<const T*>(input.data) + locate(params, input, first).offset;
  asm volatile("prefetch.global.L2 [%0];" ::"l"(value));
}

/// Those two values' bits in x and y, and in z how many elements have the first.
template <class T, class Index>
__device__ __forceinline__ uint4 gather_column(const ArithmeticParams& params,
                                               const ArithmeticOperand& input, Index first) {
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
  const auto* const data = static_cast<const Bits*>(input.data);
  const auto count = static_cast<Index>(params.count);
  if (first >= count) return {};
  const Index start = max(first, Index{0});
  const Location<Index> at = locate(params, input, start);
  const Index leading = min(start - first + at.rest_of_row, Index{per_vector<T>});
  uint4 pair{data[at.offset], 0, static_cast<unsigned>(leading), 0};
  if (leading < per_vector<T> && first + leading < count) {
    pair.y = data[locate(params, input, first + leading).offset];
  }
  return pair;
}

template <class T, class Index>
__device__ __forceinline__ uint4 gather(const ArithmeticParams& params,
                                        const ArithmeticOperand& input, Index first) {
  if (is_column<T>(params, input)) return gather_column<T>(params, input, first);
  const T* const data = static_cast<const T*>(input.data);
  Vector<T> chunk{};
  if (is_whole<T>(params, first)) {
    const Location<Index> at = locate(params, input, first);
    const T* const start = data + at.offset;
    if (at.rest_of_row >= per_vector<T> && input.strides[0] == 1) {
      if (is_aligned(start)) return *reinterpret_cast<const uint4*>(start);
#pragma unroll
      for (int i = 0; i < per_vector<T>; ++i) chunk.values[i] = start[i];
      return bits_of<T>(chunk);
    }
  }
  for_each_element<T>(params, input, first,
                      [&](int i, const T* element) { chunk.values[i] = *element; });
  return bits_of<T>(chunk);
}

template <class T, class Index>
__device__ __forceinline__ void store(const ArithmeticParams& params, bool streams, Index first,
                                      const Vector<T> chunk) {
  if (is_whole<T>(params, first)) {
    const Location<Index> at =
        streams ? Location<Index>{first, per_vector<T>} : locate(params, params.out, first);
    T* const start = static_cast<T*>(params.out.data) + at.offset;
    if (streams ||
        (at.rest_of_row >= per_vector<T> && params.out.strides[0] == 1 && is_aligned(start))) {
      *reinterpret_cast<uint4*>(start) = bits_of<T>(chunk);
      return;
    }
  }
  for_each_element<T>(params, params.out, first,
                      [&](int i, T* element) { *element = chunk.values[i]; });
}

template <class T>
__device__ __forceinline__ T conjugated(T value, [[maybe_unused]] bool conjugate) {
  if constexpr (std::is_class_v<T>) {
    if (conjugate) value.imaginary = -value.imaginary;
  }
  return value;
}

template <class T>
__device__ __forceinline__ void unpack(const ArithmeticParams& params,
                                       const ArithmeticOperand& input, uint4 bits,
                                       Accumulator<T> (&values)[per_vector<T>]) {
  using Wide = Accumulator<T>;
  const Vector<T> chunk = as_chunk<T>(bits);
  if (input.data == nullptr) {
#pragma unroll
    for (Wide& value : values) value = as_chunk<Wide>(params.number).values[0];
  } else if (is_column<T>(params, input)) {
    const auto first = static_cast<Wide>(chunk.values[0]);
    const auto second = static_cast<Wide>(chunk.values[per_vector<T> / 4]);
#pragma unroll
    for (int i = 0; i < per_vector<T>; ++i) {
      values[i] = i < static_cast<int>(bits.z) ? first : second;
    }
  } else {
#pragma unroll
    for (int i = 0; i < per_vector<T>; ++i) {
      values[i] = conjugated(static_cast<Wide>(chunk.values[i]), input.conjugate);
    }
  }
}

/// Within 2^-18, which a 16-bit result cannot show. logf would make that kernel compute-bound.
__device__ __forceinline__ float rough_logarithm(float x) {
  // Near 1 the special function unit bounds only the absolute error, so a series takes over.
  const float f = x - 1;
  const float series = f + (f * f * (-0.5F + (f * ((1.0F / 3) + (f * (-0.25F + (f * 0.2F)))))));
  return std::abs(f) < 0.1F ? series : __logf(x);
}

template <class T>
__device__ __forceinline__ Vector<T> calculate(const ArithmeticParams& params, uint4 a, uint4 b) {
  Accumulator<T> x[per_vector<T>];
  Accumulator<T> y[per_vector<T>]{};
  unpack<T>(params, params.a, a, x);
  if constexpr (sizeof(T) == 2) {
    if (params.operation == Arithmetic::log) {
#pragma unroll
      for (float& value : x) value = rough_logarithm(value);
      return narrowed<T>(x);
    }
  }
  if (!is_unary(params.operation)) unpack<T>(params, params.b, b, y);
  calculate_all(params.operation, x, y, per_vector<T>, x);
#pragma unroll
  for (auto& result : x) result = conjugated(result, params.out.conjugate);
  return narrowed<T>(x);
}

/// For each SM. Narrow elements need the most warps to keep DRAM busy.
template <class T, class Index>
constexpr int least_blocks = sizeof(Index) == 8 ? 1 : (sizeof(T) <= 4 ? 6 : 5);

template <class T, class Index>
__global__ void __launch_bounds__(block_threads, least_blocks<T, Index>)
    arithmetic(const __grid_constant__ ArithmeticParams params, const Streaming streams) {
  constexpr int step = block_threads * per_vector<T>;
  Index first = (static_cast<Index>(blockIdx.x) * chunks_per_thread * step) +
                (static_cast<int>(threadIdx.x) * per_vector<T>)-streams.lead;
  uint4 a[chunks_per_thread];
  uint4 b[chunks_per_thread];
  pdl_wait_and_trigger();
  // The streams go first, so that they are in flight while anything else is gathered.
#pragma unroll
  for (int i = 0; i < chunks_per_thread; ++i) {
    const Index at = first + (i * step);
    a[i] = streams.a && is_whole<T>(params, at) ? stream<T>(params.a, at) : uint4{};
    b[i] = streams.b && is_whole<T>(params, at) ? stream<T>(params.b, at) : uint4{};
  }
#pragma unroll
  for (int i = 0; i < chunks_per_thread; ++i) {
    prefetch_column<T>(params, params.a, first + (i * step));
    prefetch_column<T>(params, params.b, first + (i * step));
  }
#pragma unroll
  for (int i = 0; i < chunks_per_thread; ++i) {
    const Index at = first + (i * step);
    const auto is_missing = [&](const ArithmeticOperand& input, bool is_streamed) {
      return input.data != nullptr && !(is_streamed && is_whole<T>(params, at));
    };
    if (is_missing(params.a, streams.a)) a[i] = gather<T>(params, params.a, at);
    if (is_missing(params.b, streams.b)) b[i] = gather<T>(params, params.b, at);
  }
  // Rolled, as the code of ten operations is long. So the chunks move down a place each time.
#pragma unroll 1
  for (int left = chunks_per_thread; left > 0; --left, first += step) {
    store<T>(params, streams.out, first, calculate<T>(params, a[0], b[0]));
#pragma unroll
    for (int i = 0; i + 1 < chunks_per_thread; ++i) {
      a[i] = a[i + 1];
      b[i] = b[i + 1];
    }
  }
}

/// A small call's time is latency, so this form has nothing to locate and one vector a thread.
template <class T>
__global__ void __launch_bounds__(block_threads)
    arithmetic_vectors(const __grid_constant__ ArithmeticParams params) {
  const int vector = (blockIdx.x * block_threads) + threadIdx.x;
  int row = vector * per_vector<T>;
  const int column = params.sizes[0].divmod(row);
  const auto load = [&](const ArithmeticOperand& input) {
    if (input.data == nullptr) return uint4{};
    return stream<T>(input, (row * static_cast<int>(input.strides[1])) + column);
  };
  pdl_wait_and_trigger();
  if (vector * per_vector<T> >= params.count) return;
  const uint4 a = load(params.a);
  const uint4 b = load(params.b);
  static_cast<uint4*>(params.out.data)[vector] = bits_of<T>(calculate<T>(params, a, b));
}

template <class T>
cudaError_t launch_vectors(const ArithmeticParams& params, const Target& target,
                           cudaStream_t stream) {
  return launch(arithmetic_vectors<T>, grid_for_threads(params.count, per_vector<T>), 0, target,
                stream, params);
}

template <class T, class Index>
cudaError_t launch_arithmetic(const ArithmeticParams& params, const Target& target,
                              cudaStream_t stream) {
  const auto misalignment = reinterpret_cast<std::uintptr_t>(params.out.data) % 16;
  const int lead = params.out.is_contiguous ? static_cast<int>(misalignment / sizeof(T)) : 0;
  const auto can_stream = [&](const ArithmeticOperand& operand) {
    return operand.is_contiguous && is_aligned(static_cast<const T*>(operand.data) - lead);
  };
  const Streaming streams{lead, can_stream(params.a), can_stream(params.b), can_stream(params.out)};
  return launch(arithmetic<T, Index>,
                grid_for_threads(params.count + lead, chunks_per_thread * per_vector<T>), 0, target,
                stream, params, streams);
}

template <class Use>
Launcher<ArithmeticParams> with_element(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::c64: return use(Parts<float>{});
    case DType::c128: return use(Parts<double>{});
    case DType::i32: return use(std::int32_t{});
    case DType::i64: return use(std::int64_t{});
    default: return with_real_type(dtype, use);
  }
}

}  // namespace

Launcher<ArithmeticParams> arithmetic_launcher(DType dtype, bool is_huge) {
  return with_element(dtype, [is_huge](auto element) -> Launcher<ArithmeticParams> {
    using T = decltype(element);
    return is_huge ? launch_arithmetic<T, std::int64_t> : launch_arithmetic<T, int>;
  });
}

Launcher<ArithmeticParams> arithmetic_vectors_launcher(DType dtype) {
  return with_element(dtype, [](auto element) -> Launcher<ArithmeticParams> {
    return launch_vectors<decltype(element)>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
