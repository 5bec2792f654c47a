#include "backends/cuda/kernels/conversion.hpp"
#include "backends/cuda/kernels/float8.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "core/conversion.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class Real>
__device__ __forceinline__ void store_any(void* data, std::int64_t at, DType dtype, Real real,
                                          double imaginary) {
  const auto store = [&](auto value) { static_cast<decltype(value)*>(data)[at] = value; };
  switch (dtype) {
    case DType::f16: return store(converted<__half>(real));
    case DType::bf16: return store(converted<__nv_bfloat16>(real));
    case DType::f32: return store(converted<float>(real));
    case DType::f64: return store(converted<double>(real));
    case DType::c64:
      return store(Complex<float>{converted<float>(real), converted<float>(imaginary)});
    case DType::c128: return store(Complex<double>{converted<double>(real), imaginary});
    case DType::i8: return store(converted<std::int8_t>(real));
    case DType::u8: return store(converted<std::uint8_t>(real));
    case DType::i32: return store(converted<std::int32_t>(real));
    case DType::i64: return store(converted<std::int64_t>(real));
    case DType::f8_e4m3:
    case DType::f8_e5m2: return store(float8_of(rounded_to_odd(real), dtype));
  }
}

__global__ void __launch_bounds__(block_threads)
    by_elements(const __grid_constant__ Conversion work) {
  const Formula& formula = work.formula;
  wait_for_earlier_kernels();
  for (std::int64_t element = first_of_grid(); element < work.outer.count;
       element += grid_threads()) {
    const Offsets offsets = work.outer.offsets(element);
    const auto load = [&](auto type) {
      return static_cast<const decltype(type)*>(formula.data.a)[offsets.a];
    };
    Complex<double> value{};
    switch (work.from) {
      case DType::f16: value.real = static_cast<float>(load(__half{})); break;
      case DType::bf16: value.real = static_cast<float>(load(__nv_bfloat16{})); break;
      case DType::f32: value.real = load(float{}); break;
      case DType::f64: value.real = load(double{}); break;
      case DType::c64:
        value = {load(Complex<float>{}).real, load(Complex<float>{}).imaginary};
        break;
      case DType::c128: value = load(value); break;
      case DType::i8: value.real = load(std::int8_t{}); break;
      case DType::u8: value.real = load(std::uint8_t{}); break;
      case DType::i32: value.real = load(std::int32_t{}); break;
      case DType::f8_e4m3:
      case DType::f8_e5m2: value.real = float_of_float8(load(std::uint8_t{}), work.from); break;
      case DType::i64:
        store_any(formula.data.out, offsets.out, work.to, load(std::int64_t{}), 0);
        continue;
    }
    value = conjugated_if(formula.conjugate.a != formula.conjugate.out, value);
    store_any(formula.data.out, offsets.out, work.to, value.real, value.imaginary);
  }
}

/// Four elements: each in a word of its own, or as they lie in memory.
using Four = std::uint32_t[4];

template <class Bits>
struct alignas(4 * sizeof(Bits)) Packed {
  std::uint32_t words[sizeof(Bits)];

  __device__ __forceinline__ std::uint32_t get(int i) const {
    return static_cast<Bits>(words[i * sizeof(Bits) / 4] >> (i * sizeof(Bits) % 4 * 8));
  }
  __device__ __forceinline__ void add(int i, std::uint32_t bits) {
    words[i * sizeof(Bits) / 4] |= bits << (i * sizeof(Bits) % 4 * 8);
  }
};

/// Four neighbours of an operand. `Places` says whether they are contiguous, and where each lies.
template <class Bits, class Places>
__device__ __forceinline__ Packed<Bits> load_four(const void* data, const Places& places) {
  const Bits* const first = static_cast<const Bits*>(data) + places.offset(0);
  if (places.is_whole() && reinterpret_cast<std::uintptr_t>(first) % sizeof(Packed<Bits>) == 0) {
    return *reinterpret_cast<const Packed<Bits>*>(first);
  }
  Packed<Bits> packed{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (places.has(i)) packed.add(i, static_cast<const Bits*>(data)[places.offset(i)]);
  }
  return packed;
}

template <class Bits, class Places>
__device__ __forceinline__ void store_four(void* data, const Places& places, const Four& four) {
  Bits* const first = static_cast<Bits*>(data) + places.offset(0);
  if (places.is_whole() && reinterpret_cast<std::uintptr_t>(first) % sizeof(Packed<Bits>) == 0) {
    Packed<Bits> packed{};
#pragma unroll
    for (int i = 0; i < 4; ++i) packed.add(i, four[i]);
    *reinterpret_cast<Packed<Bits>*>(first) = packed;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (places.has(i)) static_cast<Bits*>(data)[places.offset(i)] = static_cast<Bits>(four[i]);
  }
}

/// Changes the bits of each element from one dtype's to the other's, by way of a float.
template <class From, class To>
__device__ __forceinline__ void recode(const Conversion& work, Four& four) {
  if (work.from == work.to) return;
#pragma unroll
  for (std::uint32_t& bits : four) {
    float value = __uint_as_float(bits);
    if constexpr (sizeof(From) == 1) {
      value = work.from == DType::i8 ? static_cast<std::int8_t>(bits) : static_cast<int>(bits);
      if (is_float8(work.from)) value = float_of_float8(bits, work.from);
    } else if constexpr (sizeof(From) == 2) {
      value = work.from == DType::f16 ? __half2float(__ushort_as_half(bits))
                                      : __uint_as_float(bits << 16U);
    }
    // The hardware rounds to nearest even, saturates, and takes NaN as 0.
    if constexpr (sizeof(To) == 1) {
      const int least = work.to == DType::i8 ? -128 : 0;
      bits = is_float8(work.to) ? float8_of(value, work.to)
                                : min(max(__float2int_rn(value), least), least + 255) & 0xff;
    } else if constexpr (sizeof(To) == 2) {
      bits = work.to == DType::f16 ? __half_as_ushort(__float2half_rn(value))
                                   : __bfloat16_as_ushort(__float2bfloat16_rn(value));
    } else {
      bits = work.to == DType::f32 ? __float_as_uint(value) : __float2int_rn(value);
    }
  }
}

struct InLine {
  std::int64_t first;
  std::int64_t stride;
  int count;

  __device__ bool is_whole() const { return count == 4 && stride == 1; }
  __device__ bool has(int i) const { return i < count; }
  __device__ std::int64_t offset(int i) const { return first + (i * stride); }
};

/// How many loads a thread has under way.
constexpr int depth = 4;

template <class From, class To>
__global__ void __launch_bounds__(block_threads)
    by_lines(const __grid_constant__ Conversion work, const Divisor fours_per_line) {
  const std::int64_t fours = fours_per_line.value * work.outer.count;
  wait_for_earlier_kernels();
  for (std::int64_t base = (std::int64_t{blockIdx.x} * depth * block_threads) + threadIdx.x;
       base < fours; base += depth * grid_threads()) {
    Packed<From> loaded[depth];
    InLine targets[depth];
#pragma unroll
    for (int turn = 0; turn < depth; ++turn) {
      std::int64_t line = base + (turn * block_threads);
      const std::int64_t along = 4 * (work.outer.rank > 0 ? fours_per_line.take(line) : line);
      const std::int64_t left =
          base + (turn * block_threads) < fours ? work.inner.size.value - along : 0;
      const int count = static_cast<int>(min(left, std::int64_t{4}));
      const Offsets at = Nest::moved(work.outer.rank > 0 ? work.outer.offsets(line) : Offsets{},
                                     work.inner.strides, along);
      loaded[turn] =
          load_four<From>(work.formula.data.a, InLine{at.a, work.inner.strides.a, count});
      targets[turn] = {at.out, work.inner.strides.out, count};
    }
#pragma unroll
    for (int turn = 0; turn < depth; ++turn) {
      Four four{loaded[turn].get(0), loaded[turn].get(1), loaded[turn].get(2), loaded[turn].get(3)};
      recode<From, To>(work, four);
      store_four<To>(work.formula.data.out, targets[turn], four);
    }
  }
}

constexpr int tile_elements = 4 * depth * block_threads;

struct Tiling {
  /// A tile's sizes along the two dimensions, and how many tiles cover each.
  Divisor inner;
  Divisor across;
  Divisor inner_tiles;
  Divisor across_tiles;
};

/// Four neighbours in a tile, counted line by line as one side has them in memory.
struct InTile {
  __device__ __forceinline__ InTile(int turn, const Divisor& tile_length, int line_length,
                                    int line_count, std::int64_t line_stride)
      : length(line_length), lines(line_count), stride(line_stride) {
    line[0] = 4 * ((turn * block_threads) + threadIdx.x);
    along[0] = tile_length.take(line[0]);
#pragma unroll
    for (int i = 1; i < 4; ++i) {
      const bool wraps = along[i - 1] + 1 == static_cast<int>(tile_length.value);
      line[i] = line[i - 1] + (wraps ? 1 : 0);
      along[i] = wraps ? 0 : along[i - 1] + 1;
    }
    joins_lines = stride == tile_length.value && length == tile_length.value;
  }

  __device__ bool is_whole() const { return has(3) && (joins_lines || line[3] == line[0]); }
  __device__ bool has(int i) const { return along[i] < length && line[i] < lines; }
  __device__ std::int64_t offset(int i) const { return (line[i] * stride) + along[i]; }

  int length;
  int lines;
  std::int64_t stride;
  bool joins_lines;
  int line[4];
  int along[4];
};

template <class From, class To>
__global__ void __launch_bounds__(block_threads)
    by_tiles(const __grid_constant__ Conversion work, const Tiling tiling,
             const std::int64_t tiles) {
  // Elements lie in the order that they are read in, with a gap after each 32 and each 1024, which
  // keeps those that are written together off one bank.
  __shared__ std::uint32_t tile[tile_elements + (tile_elements / 32) + (tile_elements / 1024)];
  const auto cell = [&](unsigned element) -> std::uint32_t& {
    return tile[element + (element / 32) + (element / 1024)];
  };
  wait_for_earlier_kernels();
  for (std::int64_t number = blockIdx.x; number < tiles; number += gridDim.x) {
    std::int64_t position = number;
    const std::int64_t inner = tiling.inner_tiles.take(position) * tiling.inner.value;
    const std::int64_t across = tiling.across_tiles.take(position) * tiling.across.value;
    const Offsets corner =
        Nest::moved(Nest::moved(work.outer.offsets(position), work.inner.strides, inner),
                    work.across.strides, across);
    const int rows = static_cast<int>(min(tiling.inner.value, work.inner.size.value - inner));
    const int columns = static_cast<int>(min(tiling.across.value, work.across.size.value - across));

    Packed<From> loaded[depth];
#pragma unroll
    for (int turn = 0; turn < depth; ++turn) {
      loaded[turn] =
          load_four<From>(static_cast<const From*>(work.formula.data.a) + corner.a,
                          InTile{turn, tiling.across, columns, rows, work.inner.strides.a});
    }
#pragma unroll
    for (int turn = 0; turn < depth; ++turn) {
      std::uint32_t* const first = &cell(4 * ((turn * block_threads) + threadIdx.x));
#pragma unroll
      for (int i = 0; i < 4; ++i) first[i] = loaded[turn].get(i);
    }
    __syncthreads();
#pragma unroll 1
    for (int turn = 0; turn < depth; ++turn) {
      const InTile places{turn, tiling.inner, rows, columns, work.across.strides.out};
      if (places.line[0] >= columns) break;
      Four four;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int element =
            (places.along[i] * static_cast<int>(tiling.across.value)) + places.line[i];
        four[i] = cell(min(element, tile_elements - 1));
      }
      recode<From, To>(work, four);
      store_four<To>(static_cast<To*>(work.formula.data.out) + corner.out, places, four);
    }
    __syncthreads();
  }
}

struct Lines {
  template <class From, class To>
  static cudaError_t run(const Conversion& work, const Target& target, cudaStream_t stream) {
    const Divisor fours_per_line{divide_up<std::int64_t>(work.inner.size.value, 4)};
    return launch(by_lines<From, To>,
                  grid_for_threads(fours_per_line.value * work.outer.count, depth), 0, target,
                  stream, work, fours_per_line);
  }
};

struct Tiles {
  template <class From, class To>
  static cudaError_t run(const Conversion& work, const Target& target, cudaStream_t stream) {
    constexpr std::int64_t square = 64;
    const std::int64_t rows = work.inner.size.value;
    const std::int64_t columns = work.across.size.value;
    const auto beside = [](std::int64_t other) { return tile_elements / other / 16 * 16; };
    const std::int64_t inner = std::min(rows, beside(std::min(columns, square)));
    const std::int64_t across = columns <= square ? columns : std::min(columns, beside(inner));
    const Tiling tiling{Divisor{inner}, Divisor{across}, Divisor{divide_up(rows, inner)},
                        Divisor{divide_up(columns, across)}};
    const std::int64_t tiles =
        tiling.inner_tiles.value * tiling.across_tiles.value * work.outer.count;
    return launch(by_tiles<From, To>, grid_for(tiles), 0, target, stream, work, tiling, tiles);
  }
};

template <class Way, class From>
Launcher<Conversion> by_size_of(DType to) {
  switch (bytes_of(to)) {
    case 1: return Way::template run<From, std::uint8_t>;
    case 2: return Way::template run<From, std::uint16_t>;
    case 4: return Way::template run<From, std::uint32_t>;
    default: return nullptr;
  }
}

template <class Way>
Launcher<Conversion> by_sizes_of(DType from, DType to) {
  if (from == DType::i32 && to != from) return nullptr;
  switch (bytes_of(from)) {
    case 1: return by_size_of<Way, std::uint8_t>(to);
    case 2: return by_size_of<Way, std::uint16_t>(to);
    case 4: return by_size_of<Way, std::uint32_t>(to);
    default: return nullptr;
  }
}

}  // namespace

Launcher<Conversion> conversion_by_elements() {
  return [](const Conversion& work, const Target& target, cudaStream_t stream) {
    return launch(by_elements, grid_for_threads(work.outer.count), 0, target, stream, work);
  };
}

Launcher<Conversion> conversion_by_lines(DType from, DType to) {
  return by_sizes_of<Lines>(from, to);
}
Launcher<Conversion> conversion_by_tiles(DType from, DType to) {
  return by_sizes_of<Tiles>(from, to);
}

}  // namespace gemmet::detail::cuda::kernels
