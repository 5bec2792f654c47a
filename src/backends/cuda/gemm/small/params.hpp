#pragma once

// The parameters of the two kernels for small and skinny matrices. Both cut one long dimension
// (the batch, m or k) into steps, and pass each step's box of every operand through shared memory.

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::small {

inline constexpr int threads = 128;
/// What every card from sm_80 on gives a block.
inline constexpr int max_shared_bytes = 96 * 1024;
/// A tile of 16 rows is a warp's, on tensor cores. A smaller one is square, and one thread's.
struct TileShape {
  GEMMET_INLINE constexpr bool is_mma() const { return rows == 16; }
  GEMMET_INLINE constexpr int lanes() const { return is_mma() ? 32 : 1; }

  int rows = 0;
  int columns = 0;
};

/// The largest tiles that there are registers for.
GEMMET_INLINE constexpr int max_fma_side(int element_bytes) { return element_bytes == 16 ? 3 : 4; }
GEMMET_INLINE constexpr int max_mma_columns(bool is_complex) { return is_complex ? 24 : 32; }

/// A divisor for numbers under 2^14, as a box's are. A division is one multiplication.
struct BoxDivisor {
  BoxDivisor() = default;
  explicit BoxDivisor(int by)
      : value(by), magic(static_cast<std::uint32_t>(((1 << 28) + by - 1) / by)) {}

#ifdef __CUDACC__
  __device__ __forceinline__ int quotient(int number) const {
    return static_cast<int>(__umulhi(16 * number, magic));
  }
#endif

  int value = 1;
  std::uint32_t magic = 1 << 28;
};

/// An operand's box, and its place in shared memory. It is planes of contiguous runs. Each element
/// has the same place in a 16-byte vector there as in global memory, so whole vectors can be copied
/// whatever the alignment. Lengths and strides count elements.
struct Box {
  /// What is smaller in the last step.
  struct Limits {
    int run_length = 0;
    int runs_per_plane = 0;
    int vectors = 0;
    /// From the box's first element in global memory to just past its last.
    std::int64_t extent = 0;
  };

  /// Whole planes, or whole runs of the only plane, after which the vectors lie alike again. A
  /// thread works out its place in the first period, and then only adds these.
  struct Period {
    int vectors = 0;
    int runs = 0;
    int shared = 0;
    std::int64_t global = 0;
  };

  /// The most aligned vectors that a run and a plane can touch.
  BoxDivisor run_vectors;
  BoxDivisor plane_vectors;
  /// What each run and each plane skips, beyond the vectors before it.
  int global_skips[2] = {};
  int shared_skips[2] = {};
  Period period;
  bool is_one_run = false;
  /// Of a whole step, and of the last.
  Limits limits[2];
  /// The elements from the operand's first to just past its last.
  std::int64_t span = 0;

  /// In shared memory, and in bytes.
  int byte_offset = 0;
  int batch_stride = 0;
  int row_stride = 0;
  int column_stride = 0;
};

/// In elements.
struct Offsets {
  std::int64_t a = 0;
  std::int64_t b = 0;
  Addends<std::int64_t> addends;
};

/// What both kernels take.
struct Product {
  const void* a = nullptr;
  const void* b = nullptr;
  /// Whether these are the problem's b and a, and all is transposed.
  bool swap_ab = false;
  bool conjugates_a = false;
  bool conjugates_b = false;
  Box a_box{};
  Box b_box{};

  /// The batch dimensions that are not cut into steps. Each of their items has `splits` blocks,
  /// which take its steps in turn.
  Nest<Offsets> outer;
  Divisor splits{};
  int steps = 0;
  Offsets step_strides;

  /// Of a whole step.
  int m = 0;
  int n = 0;
  int k = 0;
  TileShape tile;
  BoxDivisor tiles_m;
  BoxDivisor tiles_n;
  int shared_bytes = 0;
};

/// Steps along the batch or m.
struct MatmulParams {
  Product product;
  /// In all of a step's matrices.
  int tiles = 0;
  Epilogue epilogue;
  /// Whether out is the bare product, and whether beta may be other than 0, in this run.
  bool is_plain = false;
  bool has_beta = false;
  /// Whether 16-bit inputs give f32.
  bool is_wide = false;
  /// Shared memory holds accumulators, but the vectors are those of out's dtype.
  Box out_box;
  /// Whether an addend's vectors lie as out's do. The others are gathered by coordinates.
  Addends<bool> is_like_out;
  /// The box's dimensions in out's order, innermost first. Those of a whole step.
  Divisor sizes[2]{};
  Addends<std::int64_t> strides[3]{};
  /// From just past the end of each of the inner two dimensions to its next start.
  Addends<std::int64_t> carries[2]{};
};

/// Steps along k.
struct SplitKParams {
  Product product;
  int last_k = 0;
  /// The threads or warps that share one tile.
  int slices = 0;
  /// There are two, each with a's box and b's.
  int stage_bytes = 0;
  /// Accumulators, as [splits, outputs].
  void* partials = nullptr;

  /// The second kernel's. 2^lanes_log threads add up each output's partial sums.
  Epilogue epilogue;
  Nest<Addends<std::int64_t>> outputs;
  int lanes_log = 0;
};

/// The blocks that an SM has registers for.
GEMMET_INLINE constexpr int blocks_per_sm(int element_bytes) {
  return element_bytes == 16 ? 4 : (element_bytes == 8 ? 5 : 7);
}

/// Null if the kernel cannot be loaded.
Launcher<MatmulParams> matmul_launcher(DType input);
Launcher<SplitKParams> split_k_launcher(DType input, DType out);

}  // namespace gemmet::detail::cuda::kernels::small
