#pragma once

// Groups of rows, each by a matrix of its own, which is dense or packed. Grouped, packed and
// batch-invariant products all take this form. A task is a tile of out, and is summed whole.

#include <string>

#include "backends/cpu/gemm/kernels/microkernel.hpp"
#include "core/packed_format.hpp"
#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

/// What a product may have beside a MatmulProblem's operands.
template <class T>
struct RowGemmExtras {
  T gate{};
  T gate_bias{};
  T order{};
  T gate_order{};
  T ends{};
  T take{};
};

/// a is `[groups..., rows..., k]`, and out and its terms are `[groups..., rows..., n]`. b, the gate
/// and the orders begin with the groups' dimensions too. With `ends`, each group has only its own
/// range of the rows.
struct RowGemm : MatmulOperands<Operand>, RowGemmExtras<Operand> {
  Dims groups;
  Dims rows;
  /// Their bits are 0 for dense matrices.
  PackedFormat format{};
  PackedFormat gate_format{};
  Activation activation{};
  /// Whether every sum is in one order, whatever the tile: see `ordered_run_words`.
  bool is_ordered = false;
};

struct RowGemmArguments : MatmulArguments {
  RowGemmExtras<std::byte*> extras;
};

/// The instruction sets that can run it, the best first.
std::vector<const Microkernel*> row_gemm_kernels(const RowGemm& gemm);

class RowGemmRunner {
 public:
  RowGemmRunner() = default;
  RowGemmRunner(const RowGemmRunner&) = delete;
  RowGemmRunner& operator=(const RowGemmRunner&) = delete;
  virtual ~RowGemmRunner() = default;

  virtual std::size_t workspace_bytes() const = 0;
  /// It refuses `ends` and `take` that are out of range, before it writes.
  virtual void run(const RowGemmArguments& arguments) const = 0;
};

/// With the largest tiles that fit the limit, or else the smallest. With no kernel it runs plain
/// loops, which need no workspace, and sum in the order of the best kernel.
std::unique_ptr<const RowGemmRunner> row_gemm_runner(const RowGemm& gemm, const Microkernel* kernel,
                                                     std::size_t workspace_limit);

}  // namespace gemmet::detail::cpu
