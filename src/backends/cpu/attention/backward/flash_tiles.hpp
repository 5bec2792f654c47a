#pragma once

// The backward pass's scratch memory: how tiles of the operands are packed into it, and how the
// gradients' sums leave it.

#include "backends/cpu/attention/backward/flash_kernel.hpp"
#include "backends/cpu/attention/online_softmax.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/packer.hpp"

namespace gemmet::detail::cpu::attention {

template <class Real>
struct BackwardTiles {
  static constexpr std::int64_t block_keys = 96;
  static constexpr std::int64_t most_columns = 64;
  static constexpr std::int64_t word = sizeof(Real);
  static constexpr std::int64_t lanes = line_lanes<Real>;
  static constexpr std::int64_t bias_pitch = block_keys + lanes;
  using Line = std::array<Real, most_columns>;

  /// q, k and dk, or dout, v and dv.
  struct Side {
    Side(std::int64_t its_size, const Operand& of_queries, const Operand& of_keys,
         const Operand& gradient, const Microkernel& kernel)
        : size(its_size),
          padded(round_up(size, lanes)),
          pitch(in_odd_lines(size * word) / word),
          pack_keys({of_keys, -2}, kernel.element),
          pack_columns({of_queries, -2}, kernel.element),
          pack_rows({of_queries, -1}, kernel.element),
          store(row_storer(gradient)) {}

    std::int64_t size;
    std::int64_t padded;
    /// Between the packed keys, and between their sums.
    std::int64_t pitch;
    Packer pack_keys;
    Packer pack_columns;
    Packer pack_rows;
    StoreRow store;
    /// Offsets in the scratch memory.
    std::int64_t key_rows = 0;
    std::int64_t sums = 0;
    std::int64_t query_columns = 0;
    std::int64_t query_rows = 0;
  };

  /// One run of a task.
  struct Work {
    Real* reals(std::int64_t offset) const { return reinterpret_cast<Real*>(scratch + offset); }

    const Call& call;
    const AttentionBackwardArguments& arguments;
    const BackwardTask& task;
    std::byte* scratch;
    HeadArray dout;
    bool makes_dq;
    bool makes_dk;
    bool makes_dv;
    Extent chunk{};
    bool has_chunk = false;
    /// Not 0 if the chunk's k, or the panel's q or dout, holds a number that is not finite.
    Real k_check = 0;
    Real query_check = 0;
    /// Likewise for what has been stored.
    Real result_check = 0;
    std::array<Query, most_columns> queries{};
    Line logsumexps{};
    Line deltas{};
    Line row_scales{};
  };

  struct Panel {
    std::int64_t head;
    Extent rows;
    /// Its transposed dq.
    std::byte* sums;
  };

  BackwardTiles(const AttentionBackwardProblem& its_problem, const Microkernel& kernel);

  void pack_chunk(Work& work) const;
  /// With its queries' statistics.
  void pack_panel(Work& work, const Panel& panel) const;
  void store_keys(Work& work, const Side& side, const HeadArray& to, double scale) const;
  void store_dq(Work& work, const Panel& panel) const;
  /// `biases` has ds for the `kept` part of a block's keys, and the others get 0.
  void store_dmask(Work& work, const Panel& panel, const Extent& keys, const Extent& kept) const;

  AttentionBackwardProblem problem;
  /// The queries of a panel.
  std::int64_t width;
  Side head;
  Side value;
  std::int64_t chunk_keys;
  std::int64_t k_columns_pitch;
  /// Offsets in the scratch memory. dq's sums come last.
  std::int64_t k_columns;
  std::int64_t weights;
  std::int64_t gradients;
  std::int64_t bias_rows;
  std::int64_t biases;
  std::int64_t packing;
  std::int64_t dq_sums;

 private:
  Packer pack_k_columns_;
  LoadRow load_;
  StoreRow store_dq_;
  StoreRow store_dmask_;
  void (*dot_)(const Real*, const Real*, std::int64_t, Real*);
  void (*check_)(const Real*, std::int64_t, std::int64_t, std::int64_t, Real*);
  void (*scale_)(Real*, std::int64_t, Real, Real*);
};

}  // namespace gemmet::detail::cpu::attention
