#pragma once

#include <optional>

#include "backends/cpu/epilogue.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {

/// A batch of products, `rows` by `depth` times `depth` by `columns`.
struct ProductShape {
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

struct Tiling {
  ProductShape whole;
  /// Its batch is the number of tiles that are worked on at once.
  ProductShape tile;
  /// The scratch of one worker.
  std::size_t worker_bytes;
};

/// The largest tiles that keep all threads busy and fit the problem's workspace limit, if any do.
std::optional<Tiling> choose_tiling(const Problem& problem, const ProductShape& whole);

/// A product that OpenBLAS runs tile by tile. A subclass says where the matrices' values come
/// from and where the results go. Each output is summed in one order, whatever the threads do.
class TiledPlan : public Plan {
 public:
  void run(Queue& queue, const Arguments& arguments) const final;

 protected:
  struct Range {
    std::int64_t begin;
    std::int64_t count;
  };
  /// A part of one matrix of the batch, with the dense buffer of wide values that stands for it.
  struct Block {
    std::int64_t matrix;
    Range rows;
    Range columns;
    std::byte* values;
  };
  /// Whether each buffer's rows are contiguous, rather than its columns.
  struct RowMajor {
    bool a;
    bool b;
    bool out;
  };

  TiledPlan(const Problem& problem, const Tiling& tiling, RowMajor row_major);

  virtual void pack_a(const Arguments& arguments, const Block& block) const = 0;
  virtual void pack_b(const Arguments& arguments, const Block& block) const = 0;
  virtual void store(const Arguments& arguments, const Block& block) const = 0;

  const Problem& problem() const { return problem_; }
  RowMajor row_major() const { return row_major_; }
  const Epilogue& epilogue() const { return epilogue_; }
  std::int64_t wide_bytes() const { return wide_bytes_; }
  /// Widens a line of a or b that starts `offset` elements in.
  void widen(const Arguments& arguments, Slot slot, std::int64_t offset, std::int64_t stride,
             std::int64_t count, std::byte* values) const;

 private:
  void run_tile(const Arguments& arguments, std::int64_t tile, std::byte* scratch) const;

  Problem problem_;
  Tiling tiling_;
  RowMajor row_major_;
  Epilogue epilogue_;
  std::int64_t wide_bytes_;
  PerSlot<Widen> widen_;
  vendor::openblas::Multiply multiply_;
};

}  // namespace gemmet::detail::cpu
