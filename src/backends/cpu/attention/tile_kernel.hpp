#pragma once

// What the fast kernels have in common. Each runs an online softmax for a tile of queries over a
// range of keys, and leaves the last division to its caller.

#include <span>

#include "backends/cpu/attention/call.hpp"
#include "backends/cpu/gemm/kernels/microkernel.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu::attention {

/// Neighbouring queries of one sequence, each with all the heads that share one key head.
struct Tile {
  Sequence sequence;
  std::int64_t key_head;
  /// In the order of their rows, so their bands never move back.
  std::span<const Query> queries;
};

/// The keys that some of these queries keep.
inline Extent band_of(std::span<const Query> queries) {
  return {queries.front().band.begin, queries.back().band.end};
}

/// Whether the causal mask and the window leave all these queries all these keys.
inline bool all_keep(std::span<const Query> queries, const Extent& keys) {
  return queries.front().band.covers(keys) && queries.back().band.covers(keys);
}

/// A query's partial result is a row in the accumulator's dtype: the weighted sum of values, and
/// then the two numbers of a SoftmaxSum. These are places in that row.
struct PartialLayout {
  explicit PartialLayout(const AttentionProblem& problem)
      : most(round_up<std::int64_t>(problem.value_size(), 16)), sum(most + 1), pitch(most + 16) {}

  std::int64_t most;
  std::int64_t sum;
  std::int64_t pitch;
};

/// Cuts scratch memory into parts that start on cache lines.
class ScratchLayout {
 public:
  /// Returns the part's offset.
  std::int64_t take(std::int64_t bytes) {
    const std::int64_t offset = bytes_;
    bytes_ += round_up(bytes, cache_line);
    return offset;
  }
  std::int64_t bytes() const { return bytes_; }

 private:
  std::int64_t bytes_ = 0;
};

class TileKernel {
 public:
  TileKernel() = default;
  TileKernel(const TileKernel&) = delete;
  TileKernel& operator=(const TileKernel&) = delete;
  virtual ~TileKernel() = default;

  virtual std::int64_t scratch_bytes() const = 0;
  /// Writes each query's partial result, and may overwrite the rows up to the next multiple of 8.
  /// The keys lie within the tile's band. A value that is left out gets a weight of 0, so one that
  /// is not finite may spoil the weighted sum.
  virtual void attend(const Call& call, const Tile& tile, const Extent& keys, std::byte* partials,
                      std::byte* scratch) const = 0;
};

}  // namespace gemmet::detail::cpu::attention
