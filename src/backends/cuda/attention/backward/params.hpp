#pragma once

// What every kernel of attention's backward pass is told. AttentionBackwardProblem has the
// formulas.
//
// The pass is symmetric. A block owns some rows of one side, queries or keys, and goes through the
// rows of the other side that they are paired with. So no two blocks write one element.
//
//   gradient   own rows   other rows   sum
//   dq         q, dout    k, v         ds k
//   dk         k, v       q, dout      ds q
//   dv         k          q, dout      p dout

#include "backends/common/attention_loops_params.hpp"
#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// An absent one has null data.
struct GradientArray : HeadArray {
  DType dtype = DType::f32;
  std::int64_t columns = 0;
};

/// Indices of `Params::gradients`.
inline constexpr int dq = 0;
inline constexpr int dk = 1;
inline constexpr int dv = 2;

inline constexpr int tile_rows_log = 6;
inline constexpr int tile_rows = 1 << tile_rows_log;

/// How one side's rows are cut into tiles, which `tile_at` numbers.
struct RowTiles {
  bool of_keys = false;
  int rows_log = tile_rows_log;
  /// If sequences are not packed.
  Divisor per_sequence;
  /// Of one head, in all sequences.
  std::int64_t count = 0;
};

struct Params : AttentionParams {
  DType dtype = DType::f32;
  HeadArray dout;
  HeadArray dlogsumexp;
  HeadArray row_scale;
  GradientArray dmask;
  GradientArray gradients[3];

  /// Of `tile_rows` rows.
  RowTiles query_tiles;
  RowTiles key_tiles;
  /// Beside faster kernels: a word in which those say that some result is not finite.
  unsigned* needs_redo = nullptr;
};

/// A bit of `needs_redo`: finite results may be wrong too.
inline constexpr unsigned redo_all = 2;

/// A plan's parameters. Only the FMA kernel is sent the loops', which are large.
template <class OfKernel>
struct WithLoops : OfKernel {
  attention_loops::Params loops;
};

/// The FMA kernel, for any dtype, head size and strides. What overflows in it, or has a huge
/// log-sum-exp, it computes again by the loops. Null if it cannot be loaded.
Launcher<WithLoops<Params>> general_launcher(DType dtype);
/// The same for only the tiles that hold a NaN or an infinity, if `needs_redo` is set.
/// Tensor cores multiply a NaN by a weight of 0, and round ds to f16's range.
/// `general_launcher` has loaded it.
cudaError_t launch_redo(const Params& params, const attention_loops::Params& loops,
                        const Target& target, cudaStream_t stream);

/// Follows a vendor's kernel, which sets no `needs_redo`. The gradients are 16-bit, in aligned
/// vectors, and not packed.
cudaError_t launch_check_and_redo(const WithLoops<Params>& params, const Target& target,
                                  cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::attention_backward
