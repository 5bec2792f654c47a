#pragma once

// The Hopper GEMM kernel's parameters. It computes D (m x n) = A (m x k) B (k x n). The host may
// swap the caller's a and b, so that D is the transpose of the caller's out.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/gemm/hopper/gelu.hpp"
#include "backends/cuda/sm90/tile_scheduler.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::hopper {

/// What the tensor cores multiply. `half` is f16 or bf16, and `bf16x3` is f32 split in three.
enum class MmaKind : std::uint8_t { half, bf16x3, fp8, int8 };

/// The narrow tile, 64 x 64, is for memory-bound GEMMs. Two of its blocks fit an SM, and only it
/// takes split-K and unaligned inputs. The wide tiles have 128 rows.
inline constexpr int narrow_block_n = 64;
GEMMET_INLINE constexpr int block_m_for(int block_n) {
  return block_n == narrow_block_n ? 64 : 128;
}
inline constexpr int block_k_bytes = 128;
inline constexpr int max_splits = 8;
inline constexpr int store_box_rows = 16;

/// An input that TMA cannot read, as only its first row is 16-byte aligned. A row here is along the
/// contiguous dimension.
struct UnalignedInput {
  const void* data = nullptr;
  /// These three are in bytes.
  std::int64_t row_stride = 0;
  std::int64_t batch_stride = 0;
  int row_bytes = 0;
  int rows = 0;
};

/// A or B.
struct Input {
  CUtensorMap map{};
  /// The same with a shorter box, for the last rows of a K-major input. TMA fills an out-of-bounds
  /// row with zeros several times more slowly than it reads one.
  CUtensorMap edge_map{};
  DType dtype = DType::f16;
  /// Only 16-bit inputs may be MN-major.
  bool is_k_major = true;
  bool is_batched = false;
  /// Takes the place of the tensor maps, if its data is not null.
  UnalignedInput unaligned{};
};

/// An operand of the epilogue, indexed as D is. It is absent if `data` is null.
struct Array {
  void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t batch_stride = 0;
};

/// The first three are whole matrices, which are added in this order. The next four have one value
/// for each row, or for each column. The last is a second output.
enum ArrayName : std::uint8_t {
  out,
  matrix_bias,
  residual,
  row_scale,
  row_bias,
  column_scale,
  column_bias,
  preactivation,
  array_count
};

struct Params {
  Input a;
  Input b;
  /// For the ping-pong kernel. Their boxes have `store_box_rows` rows.
  CUtensorMap out_map{};
  CUtensorMap preactivation_map{};
  CUtensorMap residual_map{};
  Factor alpha;
  Factor beta;
  ActivationKind activation = ActivationKind::identity;
  /// Also the biases' and the residual's. Scales are f32.
  DType out_dtype = DType::f32;
  /// Whether the epilogue is that of gemm/invariant.hpp.
  bool is_invariant = false;
  Array arrays[array_count];
  int m = 0;
  int n = 0;
  /// With split-K the grid has a cluster for every tile.
  sm90::TileSchedule schedule;
  double activation_parameter = 0;
  GeluTail gelu{};

  GEMMET_INLINE bool has_unaligned_input() const {
    return a.unaligned.data != nullptr || b.unaligned.data != nullptr;
  }
};

/// Null if no kernel has tiles of that width. The device is a Hopper, and current.
Launcher<Params> matmul_launcher(MmaKind kind, int block_n);

/// One of the kernels of ping_pong.cu. All is in one 16-bit dtype. Only they store a preactivation,
/// and of the other arrays they take out, a column bias, and a residual if there is no
/// preactivation.
struct PingPongKernel {
  /// 128 or 192, or if it is cooperative 256 too.
  int block_n = 0;
  bool is_cooperative = false;
  bool has_residual = false;
  /// Whether out has no tensor map. That takes 192 columns, and none of the above.
  bool is_skewed = false;
};
Launcher<Params> ping_pong_launcher(const PingPongKernel& kernel);

}  // namespace gemmet::detail::cuda::kernels::hopper
