#pragma once

#include <optional>

#include "backends/cpu/common/gemm_stages.hpp"
#include "plan/plan.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {

/// A batch of GEMMs, m by k times k by n.
struct GemmShape {
  std::int64_t batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

struct Tiling {
  GemmShape whole;
  /// Its batch is the number of tiles that are worked on at once.
  GemmShape tile;
  /// The workspace of one worker.
  std::size_t worker_bytes;
};

/// The largest tiles that keep all threads busy and fit the workspace limit, if any do.
std::optional<Tiling> choose_tiling(const GemmShape& whole, DType accumulator,
                                    std::size_t workspace_limit);

/// A GEMM that OpenBLAS runs tile by tile. A subclass packs the tiles of A and B, and stores those
/// of out. Each output is summed in one order, whatever the threads do.
/// P is MatmulProblem or ConvProblem.
template <class P>
class TiledGemm : public PlanFor<P> {
 public:
  void run(Queue& queue, const ArgumentsFor<P>& arguments) const final;

 protected:
  struct Range {
    std::int64_t begin;
    std::int64_t count;
  };
  /// A tile of one matrix of the batch, and its packed buffer in the accumulator's dtype.
  struct Block {
    std::int64_t matrix;
    Range rows;
    Range columns;
    std::byte* values;
  };
  /// Whether each packed buffer is row-major, rather than column-major.
  struct RowMajor {
    bool a;
    bool b;
    bool out;
  };

  TiledGemm(const P& problem, const Tiling& tiling, RowMajor row_major);

  virtual void pack_a(const std::byte* a, const Block& block) const = 0;
  virtual void pack_b(const std::byte* b, const Block& block) const = 0;
  virtual void store(const EpilogueParams& params, const Block& block) const = 0;

  const P& problem() const { return problem_; }
  RowMajor row_major() const { return row_major_; }
  const GemmStages& stages() const { return stages_; }
  std::int64_t accumulator_bytes() const { return accumulator_bytes_; }

 private:
  void run_tile(const GemmParams& params, std::int64_t tile, std::byte* scratch) const;

  P problem_;
  Tiling tiling_;
  RowMajor row_major_;
  GemmStages stages_;
  std::int64_t accumulator_bytes_;
  vendor::openblas::Multiply multiply_;
};

extern template class TiledGemm<MatmulProblem>;
extern template class TiledGemm<ConvProblem>;

}  // namespace gemmet::detail::cpu
