#pragma once

// The algorithms that cuBLASLt's heuristic offers, checked against the table of vendors' faults.

#include <string_view>
#include <vector>

#include "backends/common/errata.hpp"
#include "backends/cuda/gemm/cublaslt_lowering.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// What the table can tell from the call alone, in any release and on any card.
VendorKernel any_kernel_for(const MatmulProblem& problem, const Lowering& lowering);

struct VettedAlgorithm {
  lt::Algorithm algorithm;
  VendorKernel kernel;
  /// Why it must not run, or null.
  const Erratum* fault = nullptr;
};

class AlgorithmSource {
 public:
  AlgorithmSource(const MatmulProblem& problem, const Descriptors& descriptors,
                  const Planner& planner);

  const lt::Handle& handle() const { return handle_; }
  /// The heuristic's first choice, or its replacement if it has a fault.
  std::optional<VettedAlgorithm> first() const;
  /// Those that the tuner may try, and those that it may not, best first.
  std::vector<VettedAlgorithm> all() const;

 private:
  /// `alignment` caps what the heuristic may assume of the operands, in bytes.
  std::vector<VettedAlgorithm> ask(int count, std::uint32_t alignment) const;
  VettedAlgorithm vet(const lt::Algorithm& algorithm) const;
  std::optional<VettedAlgorithm> with_other_split_count(const VettedAlgorithm& faulty) const;

  const MatmulProblem& problem_;
  const Descriptors& descriptors_;
  const lt::Handle& handle_;
  VendorKernel call_;
};

}  // namespace gemmet::detail::cuda
