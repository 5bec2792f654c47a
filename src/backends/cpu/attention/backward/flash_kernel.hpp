#pragma once

#include <memory>

#include "backends/cpu/attention/tile_kernel.hpp"
#include "families/attention_backward.hpp"

namespace gemmet::detail::cpu::attention {

/// Some queries and keys of one sequence and one key head. It has all the keys if it makes dq, and
/// all the queries if it makes dk and dv. Every task sums in the same order.
struct BackwardTask {
  Sequence sequence;
  std::int64_t key_head;
  /// Rows of q, from a multiple of the microkernel's columns past the sequence's first.
  Extent queries;
  /// Counted from the sequence's first, and from a multiple of `chunk_keys`.
  Extent keys;
  /// dmask goes with dq.
  bool makes_dq;
  bool makes_dk_and_dv;
};

class BackwardKernel {
 public:
  BackwardKernel() = default;
  BackwardKernel(const BackwardKernel&) = delete;
  BackwardKernel& operator=(const BackwardKernel&) = delete;
  virtual ~BackwardKernel() = default;

  /// The keys that are packed at once.
  virtual std::int64_t chunk_keys() const = 0;
  /// For tasks that make dq of up to so many queries.
  virtual std::int64_t scratch_bytes(std::int64_t queries) const = 0;
  /// False if it wrote a number that is not finite.
  virtual bool run(const Call& call, const AttentionBackwardArguments& arguments,
                   const BackwardTask& task, std::byte* scratch) const = 0;
};

/// The microkernel multiplies the accumulator's dtype.
std::unique_ptr<const BackwardKernel> flash_backward_kernel(const AttentionBackwardProblem& problem,
                                                            const Microkernel& microkernel);

}  // namespace gemmet::detail::cpu::attention
