#pragma once

// The Hopper kernel's tilings of a GEMM, and a cost model that ranks them.

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/gemm/hopper/matmul.hpp"
#include "families/matmul.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// How the kernel can read an input in place.
struct HopperLayout {
  /// The contiguous dimension, -2 or -1.
  int contiguous;
  /// Whether it needs the loader warps, as TMA cannot read it.
  bool is_unaligned;
};

/// `k_dim` is -1 for a and -2 for b. Empty if every tiling needs a copy of the input.
std::optional<HopperLayout> hopper_layout(const Operand& input, int k_dim);

struct HopperTiling {
  /// Whether the kernel computes out's transpose, so that its m counts out's columns.
  bool swap_ab = false;
  int block_n = 0;
  /// 2 for a cluster that multicasts B.
  int cluster_m = 1;
  /// The split-K count.
  int splits = 1;
  /// Whether unaligned inputs are read in place, and not copied first.
  bool reads_unaligned = false;
  /// Whether it is the ping-pong kernel's, whose warpgroups take turns unless it is cooperative.
  bool is_ping_pong = false;
  bool is_cooperative = false;
  /// The cost model's estimate.
  double seconds = 0;

  int block_m() const { return kernels::hopper::block_m_for(block_n); }
  /// The dimensions of out that the kernel's m and n count.
  int m_dim() const { return swap_ab ? -1 : -2; }
  int n_dim() const { return swap_ab ? -2 : -1; }
  bool reads(const std::optional<HopperLayout>& layout) const {
    return layout && (!layout->is_unaligned || reads_unaligned);
  }
  /// Such as "a256p": the input that is the kernel's A, and block_n; then p for a multicast pair,
  /// s and a count for split-K, r for reading unaligned inputs, and t for taking turns or c
  /// for cooperating.
  std::string name() const;
};

/// Empty for inputs that the kernel does not take.
std::optional<kernels::hopper::MmaKind> hopper_mma_kind(const MatmulProblem& problem);
std::int64_t hopper_k_blocks(const MatmulProblem& problem);

/// Whether TMA can store a 16-bit output, with its rows along `dim`.
bool has_tma_stores(const Operand& out, int dim);

/// The fastest first. The problem has a hopper_mma_kind.
std::vector<HopperTiling> hopper_tilings(const MatmulProblem& problem, const DeviceTraits& device);

/// Whether a product has work for most of the card, in tiles that are over half full. For any
/// other, cuBLAS has smaller tiles and split-K.
bool fills_wide_tiles(double outputs, std::int64_t shorter_side, const DeviceTraits& device);

/// For an aligned GEMM whose epilogue cuBLASLt could fuse too.
bool ping_pong_beats_cublas(const MatmulProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
