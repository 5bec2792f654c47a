#include "backends/cuda/common/float8.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/elementwise/conversion.hpp"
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
    convert_elements(const __grid_constant__ ConversionParams params) {
  pdl_wait_and_trigger();
  for (std::int64_t element = global_thread_index(); element < params.outer.count;
       element += grid_threads()) {
    const CopyOffsets offsets = params.outer.offsets(element);
    const auto load = [&](auto type) {
      return static_cast<const decltype(type)*>(params.x)[offsets.x];
    };
    Complex<double> value{};
    switch (params.from) {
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
      case DType::f8_e5m2: value.real = float_of_float8(load(std::uint8_t{}), params.from); break;
      case DType::i64:
        store_any(params.out, offsets.out, params.to, load(std::int64_t{}), 0);
        continue;
    }
    value = conjugated_if(params.conjugates, value);
    store_any(params.out, offsets.out, params.to, value.real, value.imaginary);
  }
}

/// A thread converts a quad, four consecutive elements, at a time. Here each has a register.
using Quad = std::uint32_t[4];

/// A quad as it lies in memory.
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

/// One vectorised load if the quad is contiguous and aligned. `Layout` is RowQuad or TileQuad.
template <class Bits, class Layout>
__device__ __forceinline__ Packed<Bits> load_quad(const void* data, const Layout& layout) {
  const Bits* const first = static_cast<const Bits*>(data) + layout.offset(0);
  if (layout.is_contiguous() &&
      reinterpret_cast<std::uintptr_t>(first) % sizeof(Packed<Bits>) == 0) {
    return *reinterpret_cast<const Packed<Bits>*>(first);
  }
  Packed<Bits> packed{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (layout.has(i)) packed.add(i, static_cast<const Bits*>(data)[layout.offset(i)]);
  }
  return packed;
}

template <class Bits, class Layout>
__device__ __forceinline__ void store_quad(void* data, const Layout& layout, const Quad& quad) {
  Bits* const first = static_cast<Bits*>(data) + layout.offset(0);
  if (layout.is_contiguous() &&
      reinterpret_cast<std::uintptr_t>(first) % sizeof(Packed<Bits>) == 0) {
    Packed<Bits> packed{};
#pragma unroll
    for (int i = 0; i < 4; ++i) packed.add(i, quad[i]);
    *reinterpret_cast<Packed<Bits>*>(first) = packed;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (layout.has(i)) static_cast<Bits*>(data)[layout.offset(i)] = static_cast<Bits>(quad[i]);
  }
}

/// Converts the bits of each element in place, through f32. `From` and `To` give only the sizes.
template <class From, class To>
__device__ __forceinline__ void convert_quad(const ConversionParams& params, Quad& quad) {
  if (params.from == params.to) return;
#pragma unroll
  for (std::uint32_t& bits : quad) {
    float value = __uint_as_float(bits);
    if constexpr (sizeof(From) == 1) {
      value = params.from == DType::i8 ? static_cast<std::int8_t>(bits) : static_cast<int>(bits);
      if (is_float8(params.from)) value = float_of_float8(bits, params.from);
    } else if constexpr (sizeof(From) == 2) {
      value = params.from == DType::f16 ? __half2float(__ushort_as_half(bits))
                                        : __uint_as_float(bits << 16U);
    }
    // The hardware rounds to nearest even, saturates, and takes NaN as 0.
    if constexpr (sizeof(To) == 1) {
      const int least = params.to == DType::i8 ? -128 : 0;
      bits = is_float8(params.to) ? float8_of(value, params.to)
                                  : min(max(__float2int_rn(value), least), least + 255) & 0xff;
    } else if constexpr (sizeof(To) == 2) {
      bits = params.to == DType::f16 ? __half_as_ushort(__float2half_rn(value))
                                     : __bfloat16_as_ushort(__float2bfloat16_rn(value));
    } else {
      bits = params.to == DType::f32 ? __float_as_uint(value) : __float2int_rn(value);
    }
  }
}

/// Where a quad lies in a row. Fewer than four elements may be inside it.
struct RowQuad {
  std::int64_t first;
  std::int64_t stride;
  int count;

  __device__ bool is_contiguous() const { return count == 4 && stride == 1; }
  __device__ bool has(int i) const { return i < count; }
  __device__ std::int64_t offset(int i) const { return first + (i * stride); }
};

constexpr int loads_in_flight = 4;

template <class From, class To>
__global__ void __launch_bounds__(block_threads)
    convert_rows(const __grid_constant__ ConversionParams params, const Divisor quads_per_row) {
  const std::int64_t quads = quads_per_row.value * params.outer.count;
  pdl_wait_and_trigger();
  for (std::int64_t base =
           (std::int64_t{blockIdx.x} * loads_in_flight * block_threads) + threadIdx.x;
       base < quads; base += loads_in_flight * grid_threads()) {
    Packed<From> loaded[loads_in_flight];
    RowQuad targets[loads_in_flight];
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      std::int64_t row = base + (load * block_threads);
      const std::int64_t column = 4 * (params.outer.rank > 0 ? quads_per_row.divmod(row) : row);
      const std::int64_t left =
          base + (load * block_threads) < quads ? params.inner.size.value - column : 0;
      const int count = static_cast<int>(min(left, std::int64_t{4}));
      const CopyOffsets at =
          advanced(params.outer.rank > 0 ? params.outer.offsets(row) : CopyOffsets{},
                   params.inner.strides, column);
      loaded[load] = load_quad<From>(params.x, RowQuad{at.x, params.inner.strides.x, count});
      targets[load] = {at.out, params.inner.strides.out, count};
    }
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      Quad quad{loaded[load].get(0), loaded[load].get(1), loaded[load].get(2), loaded[load].get(3)};
      convert_quad<From, To>(params, quad);
      store_quad<To>(params.out, targets[load], quad);
    }
  }
}

constexpr int tile_elements = 4 * loads_in_flight * block_threads;

struct Tiling {
  /// A tile's sizes along the two dimensions, and how many tiles cover each.
  Divisor inner;
  Divisor transposed;
  Divisor inner_tiles;
  Divisor transposed_tiles;
};

/// Where a quad lies in a tile, whose rows are those of x or of out. It may wrap into the next row.
struct TileQuad {
  __device__ __forceinline__ TileQuad(int load, const Divisor& tile_length, int row_length,
                                      int row_count, std::int64_t row_stride)
      : length(row_length), rows(row_count), stride(row_stride) {
    row[0] = 4 * ((load * block_threads) + threadIdx.x);
    column[0] = tile_length.divmod(row[0]);
#pragma unroll
    for (int i = 1; i < 4; ++i) {
      const bool wraps = column[i - 1] + 1 == static_cast<int>(tile_length.value);
      row[i] = row[i - 1] + (wraps ? 1 : 0);
      column[i] = wraps ? 0 : column[i - 1] + 1;
    }
    is_dense = stride == tile_length.value && length == tile_length.value;
  }

  __device__ bool is_contiguous() const { return has(3) && (is_dense || row[3] == row[0]); }
  __device__ bool has(int i) const { return column[i] < length && row[i] < rows; }
  __device__ std::int64_t offset(int i) const { return (row[i] * stride) + column[i]; }

  int length;
  int rows;
  std::int64_t stride;
  /// Whether each row ends where the next starts in memory.
  bool is_dense;
  int row[4];
  int column[4];
};

template <class From, class To>
__global__ void __launch_bounds__(block_threads)
    convert_tiles(const __grid_constant__ ConversionParams params, const Tiling tiling,
                  const std::int64_t tiles) {
  // The tile is in x's order. A word of padding after every 32 and every 1024 avoids bank conflicts
  // when it is read in out's order.
  __shared__ std::uint32_t tile[tile_elements + (tile_elements / 32) + (tile_elements / 1024)];
  const auto cell = [&](unsigned element) -> std::uint32_t& {
    return tile[element + (element / 32) + (element / 1024)];
  };
  pdl_wait_and_trigger();
  for (std::int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
    std::int64_t position = index;
    const std::int64_t inner = tiling.inner_tiles.divmod(position) * tiling.inner.value;
    const std::int64_t transposed =
        tiling.transposed_tiles.divmod(position) * tiling.transposed.value;
    const CopyOffsets corner =
        advanced(advanced(params.outer.offsets(position), params.inner.strides, inner),
                 params.transposed.strides, transposed);
    const int rows = static_cast<int>(min(tiling.inner.value, params.inner.size.value - inner));
    const int columns =
        static_cast<int>(min(tiling.transposed.value, params.transposed.size.value - transposed));

    Packed<From> loaded[loads_in_flight];
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      loaded[load] =
          load_quad<From>(static_cast<const From*>(params.x) + corner.x,
                          TileQuad{load, tiling.transposed, columns, rows, params.inner.strides.x});
    }
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      std::uint32_t* const first = &cell(4 * ((load * block_threads) + threadIdx.x));
#pragma unroll
      for (int i = 0; i < 4; ++i) first[i] = loaded[load].get(i);
    }
    __syncthreads();
#pragma unroll 1
    for (int load = 0; load < loads_in_flight; ++load) {
      const TileQuad layout{load, tiling.inner, rows, columns, params.transposed.strides.out};
      if (layout.row[0] >= columns) break;
      Quad quad;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int element =
            (layout.column[i] * static_cast<int>(tiling.transposed.value)) + layout.row[i];
        quad[i] = cell(min(element, tile_elements - 1));
      }
      convert_quad<From, To>(params, quad);
      store_quad<To>(static_cast<To*>(params.out) + corner.out, layout, quad);
    }
    __syncthreads();
  }
}

struct Rows {
  template <class From, class To>
  static cudaError_t run(const ConversionParams& params, const Target& target,
                         cudaStream_t stream) {
    const Divisor quads_per_row{divide_up<std::int64_t>(params.inner.size.value, 4)};
    return launch(convert_rows<From, To>,
                  grid_for_threads(quads_per_row.value * params.outer.count, loads_in_flight), 0,
                  target, stream, params, quads_per_row);
  }
};

struct Tiles {
  template <class From, class To>
  static cudaError_t run(const ConversionParams& params, const Target& target,
                         cudaStream_t stream) {
    constexpr std::int64_t square_side = 64;
    const std::int64_t rows = params.inner.size.value;
    const std::int64_t columns = params.transposed.size.value;
    const auto other_side = [](std::int64_t other) { return tile_elements / other / 16 * 16; };
    const std::int64_t inner = std::min(rows, other_side(std::min(columns, square_side)));
    const std::int64_t transposed =
        columns <= square_side ? columns : std::min(columns, other_side(inner));
    const Tiling tiling{Divisor{inner}, Divisor{transposed}, Divisor{divide_up(rows, inner)},
                        Divisor{divide_up(columns, transposed)}};
    const std::int64_t tiles =
        tiling.inner_tiles.value * tiling.transposed_tiles.value * params.outer.count;
    return launch(convert_tiles<From, To>, grid_for(tiles), 0, target, stream, params, tiling,
                  tiles);
  }
};

template <class Dispatch, class From>
Launcher<ConversionParams> by_size_of(DType to) {
  switch (bytes_of(to)) {
    case 1: return Dispatch::template run<From, std::uint8_t>;
    case 2: return Dispatch::template run<From, std::uint16_t>;
    case 4: return Dispatch::template run<From, std::uint32_t>;
    default: return nullptr;
  }
}

template <class Dispatch>
Launcher<ConversionParams> by_sizes_of(DType from, DType to) {
  if (from == DType::i32 && to != from) return nullptr;
  switch (bytes_of(from)) {
    case 1: return by_size_of<Dispatch, std::uint8_t>(to);
    case 2: return by_size_of<Dispatch, std::uint16_t>(to);
    case 4: return by_size_of<Dispatch, std::uint32_t>(to);
    default: return nullptr;
  }
}

}  // namespace

Launcher<ConversionParams> convert_elements_launcher() {
  return [](const ConversionParams& params, const Target& target, cudaStream_t stream) {
    return launch(convert_elements, grid_for_threads(params.outer.count), 0, target, stream,
                  params);
  };
}

Launcher<ConversionParams> convert_rows_launcher(DType from, DType to) {
  return by_sizes_of<Rows>(from, to);
}
Launcher<ConversionParams> convert_tiles_launcher(DType from, DType to) {
  return by_sizes_of<Tiles>(from, to);
}

}  // namespace gemmet::detail::cuda::kernels
