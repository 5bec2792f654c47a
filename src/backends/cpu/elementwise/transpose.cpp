// Copies whose two sides are contiguous along different dimensions, by tiles that stay in cache.

#include "backends/cpu/elementwise/transpose.hpp"

#include <cstring>
#include <utility>

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/elementwise/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
constexpr std::int64_t side = 16 / sizeof(T);

/// A square whose rows are one vector each. Each of log2(rows) rounds interleaves the first half of
/// the rows with the second.
template <class T, std::size_t... Lane>
GEMMET_INLINE void transpose_in_registers(const T* from, std::int64_t from_pitch, T* to,
                                          std::int64_t to_pitch,
                                          std::index_sequence<Lane...> /*lanes*/) {
  using Row [[gnu::vector_size(16)]] = T;
  constexpr std::size_t count = sizeof...(Lane);
  Row rows[count];
  (std::memcpy(&rows[Lane], from + (std::int64_t{Lane} * from_pitch), 16), ...);
#pragma GCC unroll 4
  for (std::size_t bit = 1; bit < count; bit *= 2) {
    const Row before[count] = {rows[Lane]...};
#pragma GCC unroll 8
    for (std::size_t row = 0; row < count / 2; ++row) {
      const Row upper = before[row];
      const Row lower = before[row + (count / 2)];
      rows[2 * row] = __builtin_shufflevector(upper, lower, ((Lane / 2) + (Lane % 2 * count))...);
      rows[(2 * row) + 1] =
          __builtin_shufflevector(upper, lower, (((Lane + count) / 2) + (Lane % 2 * count))...);
    }
  }
  (std::memcpy(to + (std::int64_t{Lane} * to_pitch), &rows[Lane], 16), ...);
}

template <class T>
GEMMET_INLINE void transpose_tile(Tile tile) {
  const T* const from = reinterpret_cast<const T*>(tile.from);
  T* const to = reinterpret_cast<T*>(tile.to);
  const auto one_by_one = [&](std::int64_t first_row, std::int64_t first_column,
                              std::int64_t end_column) {
    for (std::int64_t row = first_row; row < tile.rows; ++row) {
      for (std::int64_t column = first_column; column < end_column; ++column) {
        std::memcpy(to + (column * tile.to_pitch) + row, from + (row * tile.from_pitch) + column,
                    sizeof(T));
      }
    }
  };
  const std::int64_t rows = tile.rows - (tile.rows % side<T>);
  const std::int64_t columns = tile.columns - (tile.columns % side<T>);
  for (std::int64_t column = 0; column < columns; column += side<T>) {
    for (std::int64_t row = 0; row < rows; row += side<T>) {
      transpose_in_registers(from + (row * tile.from_pitch) + column, tile.from_pitch,
                             to + (column * tile.to_pitch) + row, tile.to_pitch,
                             std::make_index_sequence<side<T>>{});
    }
  }
  one_by_one(rows, 0, columns);
  one_by_one(0, columns, tile.columns);
}

/// For elements of 4 bytes.
template <class Isa, bool Prefetches>
GEMMET_INLINE void transpose_by_eights(Tile tile) {
  const std::int64_t rows = tile.rows - (tile.rows % 8);
  const std::int64_t columns = tile.columns - (tile.columns % 4);
  const auto* const from = reinterpret_cast<const float*>(tile.from);
  auto* const to = reinterpret_cast<float*>(tile.to);
  // Rows at a long pitch may share a set of the cache. So the side with the longer one has each of
  // its lines finished at once.
  const std::int64_t step = std::abs(tile.from_pitch) > std::abs(tile.to_pitch) ? 16 : 4;
  for (std::int64_t begin = 0; begin < columns; begin += step) {
    const std::int64_t end = std::min(begin + step, columns);
    for (std::int64_t row = 0; row < rows; row += 8) {
      for (std::int64_t column = begin; column < end; column += 4) {
        // Each line of either side asks for one that is a line or two of `from` further on.
        for (std::int64_t line = row; Prefetches && column % 16 == 0 && line < row + 8; ++line) {
          __builtin_prefetch(from + (line * tile.from_pitch) + column + 32);
        }
        for (std::int64_t line = column; Prefetches && row % 16 == 0 && line < column + 4; ++line) {
          __builtin_prefetch(to + ((line + 16) * tile.to_pitch) + row);
        }
        Isa::transpose_8_by_4(from + (row * tile.from_pitch) + column, tile.from_pitch,
                              to + (column * tile.to_pitch) + row, tile.to_pitch);
      }
    }
  }
  const auto rest = [&](std::int64_t row, std::int64_t column, std::int64_t end_row) {
    if (row == end_row || column == tile.columns) return;
    transpose_tile<std::uint32_t>({tile.from + (4 * ((row * tile.from_pitch) + column)),
                                   tile.from_pitch,
                                   tile.to + (4 * ((column * tile.to_pitch) + row)), tile.to_pitch,
                                   end_row - row, tile.columns - column});
  };
  rest(0, columns, rows);
  rest(rows, 0, tile.rows);
}

/// Null where there is no such kernel.
template <bool Prefetches>
Transpose transposer_by_eights([[maybe_unused]] DType dtype) {
#ifdef __x86_64__
  if (bytes_of(dtype) == 4 && has_avx2()) {
    return Avx2::compiled<transpose_by_eights<Avx2, Prefetches>>;
  }
#endif
  return nullptr;
}

/// Into L2, as L1 holds the current tile. `pitch` and `length` count elements.
GEMMET_INLINE void prefetch(const std::byte* first, std::int64_t rows, std::int64_t pitch,
                            std::int64_t length, std::int64_t element_bytes) {
  if (pitch == length) length *= std::exchange(rows, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* const start = first + (row * pitch * element_bytes);
    for (std::int64_t at = 0; at < length * element_bytes; at += 64) {
      __builtin_prefetch(start + at, 0, 2);
    }
  }
}

class Transposing final : public PlanFor<CopyProblem> {
 public:
  Transposing(const CopyProblem& problem, int across)
      : PlanFor("transposing"),
        x_(problem.x),
        out_(problem.out),
        across_(across),
        inner_(out_.rank() - 1),
        transpose_(tile_transposer(x_.dtype)),
        tiles_(out_.shape) {
    std::int64_t elements = tile_bytes / bytes_of(x_.dtype);
    std::int64_t most_rows = 64;
    // The hardware prefetcher follows a few long rows, but not many short ones.
    const bool prefetches = std::min(out_.size(inner_), out_.size(across_)) > 8 &&
                            count_of(out_.shape) * bytes_of(x_.dtype) > cached_bytes;
    const Transpose prefetching = prefetches ? transposer_by_eights<true>(x_.dtype) : nullptr;
    if (prefetching != nullptr) transpose_ = prefetching;
    prefetches_tiles_ = prefetches && prefetching == nullptr;
    // That kernel's tile need not fit the cache, and grows while each thread still has several.
    while (prefetching != nullptr && x_.dtype == out_.dtype && most_rows < 256 &&
           count_of(out_.shape) >= 32 * elements * thread_count()) {
      elements *= 4;
      most_rows *= 2;
    }
    // A short side leaves room for a long one.
    tile_rows_ = std::min(out_.size(inner_), most_rows);
    tile_columns_ = std::min(out_.size(across_), elements / round_up<std::int64_t>(tile_rows_, 16));
    if (tile_columns_ < 64) tile_rows_ = std::min(out_.size(inner_), row_capacity / 2);
    while (tile_rows_ * tile_columns_ > elements) tile_rows_ /= 2;
    tiles_[inner_] = divide_up(out_.size(inner_), tile_rows_);
    tiles_[across_] = divide_up(out_.size(across_), tile_columns_);
    if (x_.dtype != out_.dtype) {
      load_ = converting_loader(x_);
      store_ = converting_storer(intermediate_of(x_.dtype), out_);
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const auto run_tiles = [&](std::int64_t begin, std::int64_t end) {
      Dims counters = index_at(begin, tiles_);
      Tile next = tile_at(counters, arguments);
      for (std::int64_t at = begin; at < end; ++at) {
        const Tile tile = next;
        if (at + 1 < end) {
          advance(counters, tiles_);
          next = tile_at(counters, arguments);
          if (prefetches_tiles_) {
            prefetch(next.from, next.rows, next.from_pitch, next.columns, bytes_of(x_.dtype));
            prefetch(next.to, next.columns, next.to_pitch, next.rows, bytes_of(out_.dtype));
          }
        }
        run_tile(tile);
      }
    };
    parallel_for(count_of(tiles_), tile_rows_ * tile_columns_, run_tiles);
  }

 private:
  static constexpr std::int64_t tile_bytes = 16 << 10;
  static constexpr std::int64_t cached_bytes = 512 << 10;

  Tile tile_at(Dims index, const Arguments& arguments) const {
    index[inner_] *= tile_rows_;
    index[across_] *= tile_columns_;
    return {arguments.data.x + (offset_of(index, x_.strides) * bytes_of(x_.dtype)),
            x_.stride(inner_),
            arguments.data.out + (offset_of(index, out_.strides) * bytes_of(out_.dtype)),
            out_.stride(across_),
            std::min(tile_rows_, out_.size(inner_) - index[inner_]),
            std::min(tile_columns_, out_.size(across_) - index[across_])};
  }

  void run_tile(const Tile& tile) const {
    if (load_ == nullptr) return transpose_(tile);
    alignas(64) std::array<std::byte, tile_bytes> transposed;
    transpose_({tile.from, tile.from_pitch, transposed.data(), tile.rows, tile.rows, tile.columns});
    // Rows that follow one another in out are converted as one.
    const bool is_dense = tile.to_pitch == tile.rows;
    const std::int64_t length = is_dense ? tile.rows * tile.columns : tile.rows;
    RowBuffer buffer;
    for (std::int64_t row = 0; row < (is_dense ? 1 : tile.columns); ++row) {
      for (std::int64_t done = 0; done < length; done += row_capacity) {
        const std::int64_t count = std::min(row_capacity, length - done);
        load_(transposed.data() + (((row * length) + done) * bytes_of(x_.dtype)), 1, count,
              buffer.data());
        store_(buffer.data(), count,
               tile.to + (((row * tile.to_pitch) + done) * bytes_of(out_.dtype)), 1);
      }
    }
  }

  Operand x_;
  Operand out_;
  int across_;
  int inner_;
  Transpose transpose_;
  Dims tiles_;
  std::int64_t tile_rows_ = 0;
  std::int64_t tile_columns_ = 0;
  /// Each whole, before the one ahead of it is moved.
  bool prefetches_tiles_ = false;
  LoadRow load_ = nullptr;
  StoreRow store_ = nullptr;
};

}  // namespace

Transpose tile_transposer(DType dtype) {
  if (const Transpose by_eights = transposer_by_eights<false>(dtype)) return by_eights;
  switch (bytes_of(dtype)) {
    case 1: return dispatch_avx2<transpose_tile<std::uint8_t>>();
    case 2: return dispatch_avx2<transpose_tile<std::uint16_t>>();
    case 4: return dispatch_avx2<transpose_tile<std::uint32_t>>();
    default: return dispatch_avx2<transpose_tile<std::uint64_t>>();
  }
}

Offer transposing_copy(const CopyProblem& problem, const Planner& /*planner*/) {
  const std::optional<int> across = transposed_dimension(problem.x);
  if (!across || problem.out.stride(-1) != 1 || problem.x.shape != problem.out.shape) {
    return refusal("it is no transposition of contiguous lines");
  }
  if (bytes_of(problem.x.dtype) > 8 || problem.x.conjugate != problem.out.conjugate) {
    return refusal("the elements are c128, or are conjugated");
  }
  return offer<Transposing>(problem, *across);
}

}  // namespace gemmet::detail::cpu
