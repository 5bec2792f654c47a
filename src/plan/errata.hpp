#pragma once

// The one table of vendors' faults: where a library's kernel breaks gemmet's rules in silence.
// docs/vendor-faults.md has a row for each entry, and the tests hold the two together.

#include <climits>
#include <cstdint>
#include <gemmet/vendor/version.hpp>
#include <span>
#include <string>
#include <string_view>

#include "plan/problem.hpp"

namespace gemmet::detail {

enum class VendorLibrary : std::uint8_t { cublaslt, cudnn, onednn, openblas };

/// A kernel that a library offers for some problem, as far as the library describes it.
struct VendorKernel {
  VendorLibrary library;
  vendor::Version version{};
  /// A GPU's compute capability, as 90 for 9.0.
  int architecture = 0;
  /// cuBLASLt's algorithm or cuDNN's engine. Without one, only faults of every kernel are found.
  std::int64_t number = -1;
  /// oneDNN's name for its implementation.
  std::string_view name{};
  bool uses_tensor_cores = false;
  /// The split-K count, and how much of k one pipeline stage holds.
  std::int64_t splits = 1;
  std::int64_t stage_k = 1;
};

/// What gemmet does about a fault.
enum class Remedy : std::uint8_t {
  /// Takes the library's next kernel, or another candidate.
  pass_over,
  /// Keeps the kernel, with a split-K count that is right.
  other_split_count,
  /// Keeps the kernel, and computes the result another way when an input is out of its range.
  redo,
};

/// From `first` up to but not including `end`.
template <class T>
struct Range {
  T first;
  T end;
  constexpr bool holds(const T& value) const { return first <= value && value < end; }
};

/// The end of a range of versions while no release is known to be right.
inline constexpr vendor::Version unfixed{INT_MAX};

struct Erratum {
  /// Its key in the manual.
  std::string_view id;
  VendorLibrary library;
  Range<vendor::Version> versions{{}, unfixed};
  Range<int> architectures{0, INT_MAX};
  bool (*applies)(const VendorKernel&, const Problem&);
  Remedy remedy = Remedy::pass_over;
  /// Completes "the kernel ...".
  std::string_view effect;
  /// The vendor's document, or where the fault was seen.
  std::string_view source;
};

std::span<const Erratum> errata();

/// The first fault that the kernel has on the problem and that takes this remedy, or null.
const Erratum* find_erratum(const VendorKernel& kernel, const Problem& problem,
                            Remedy remedy = Remedy::pass_over);

/// For a refusal, such as "the kernel loses NaN in its ReLU (cublaslt-relu)".
std::string to_text(const Erratum& erratum);

}  // namespace gemmet::detail
