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

enum class VendorLibrary : std::uint8_t { cublas, cublaslt, cudnn, onednn, openblas };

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
  /// Whether cuBLASLt is given a bias vector, and a matrix C to add.
  bool adds_bias = false;
  bool adds_c = false;
  /// Whether its clusters may have over two blocks while MPS grants only part of the GPU.
  bool outgrows_mps_share = false;
};

/// What gemmet does about a fault.
enum class Remedy : std::uint8_t {
  /// Takes the library's next kernel, or another candidate.
  pass_over,
  /// Keeps the kernel, with a split-K count that is right.
  other_split_count,
  /// Keeps the algorithm, and passes alpha and beta in device memory, which hides their values.
  device_scalars,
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
/// A version that has only the unfixed faults.
inline constexpr vendor::Version any_later_release{INT_MAX - 1};

struct Erratum {
  /// Its key in docs/vendor-faults.md.
  std::string_view id;
  VendorLibrary library;
  Range<vendor::Version> versions{{}, unfixed};
  /// Patch releases of older branches that have the fix.
  std::span<const vendor::Version> backports{};
  Range<int> architectures{0, INT_MAX};
  bool (*applies)(const VendorKernel&, const Problem&);
  Remedy remedy = Remedy::pass_over;
  /// Completes "the kernel ...".
  std::string_view effect;
  /// The vendor's document, or where the fault was seen.
  std::string_view source;
};

/// The most channels at which cuDNN's engines for 1x1 filters are trusted not to use split-K.
inline constexpr std::int64_t most_unsplit_channels = 256;
/// With fewer channels a group, cuDNN's tensor-core engines may multiply several groups at once.
inline constexpr std::int64_t least_unpacked_channels = 64;
/// cuDNN's engine for one vector of channels, as graphs with an epilogue number it.
inline constexpr std::int64_t few_channel_engine = 32;

std::span<const Erratum> errata();

/// The first fault that the kernel has on the problem and that takes this remedy, or null.
const Erratum* find_erratum(const VendorKernel& kernel, const Problem& problem,
                            Remedy remedy = Remedy::pass_over);

/// For a refusal, such as "the kernel loses NaN in its ReLU (cublaslt-relu)".
std::string to_text(const Erratum& erratum);

}  // namespace gemmet::detail
