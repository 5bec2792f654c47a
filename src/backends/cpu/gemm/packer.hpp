#pragma once

#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/gemm/gemm_form.hpp"
#include "backends/cpu/gemm/kernels/shuffles.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {

/// An odd number of cache lines between rows spreads them over the sets of L1.
constexpr std::int64_t in_odd_lines(std::int64_t bytes) {
  return (divide_up(bytes, cache_line) | 1) * cache_line;
}

/// A block of an input: its first element, and its size in lines and along k.
struct InputBlock {
  const std::byte* first;
  std::int64_t lines;
  std::int64_t k;
};

/// Converts blocks of one input to a kernel's elements, in the layouts of microkernel.hpp.
class Packer {
 public:
  Packer(const GemmInput& input, KernelElement element);

  /// The packed length of `k` elements. It is whole cache lines, padded with zeros.
  std::int64_t padded_bytes(std::int64_t k) const;
  /// What the two functions below need for a block of this size.
  std::int64_t scratch_bytes(std::int64_t lines, std::int64_t k) const;
  /// Whether the lines are rows of A as they lie, but for their padding.
  bool has_packed_lines() const { return is_verbatim_ && input_.k_stride == 1; }

  /// As rows of A. Unless the input is K-major, it writes a multiple of 8 of them.
  void pack_rows(const InputBlock& block, std::byte* to, std::int64_t row_stride,
                 std::byte* scratch) const;
  /// As panels of B, each `columns` wide.
  void pack_panels(const InputBlock& block, std::byte* to, std::int64_t columns,
                   std::int64_t panel_stride, std::byte* scratch) const;
  /// One line.
  void pack_line(const std::byte* first, std::int64_t k, std::byte* to) const;

  Prefetcher prefetcher(const InputBlock& block) const;

 private:
  void gather_rows(const InputBlock& block, std::byte* to, std::int64_t row_stride) const;
  void pack_complex_panels(const InputBlock& block, const Panels& to) const;
  void transpose_lines(const InputBlock& block, std::byte* to, std::int64_t to_stride,
                       std::byte* scratch) const;
  void interleave_lines(const InputBlock& block, Panels to, std::byte* scratch) const;

  GemmInput input_;
  KernelElement element_;
  std::int64_t element_bytes_;
  std::int64_t word_bytes_;
  /// Whether the kernel multiplies the input's own elements.
  bool is_verbatim_;
  LoadRow load_;
  /// Of loaded rows; and of the input's own, or null.
  Interleave interleave_;
  Interleave interleave_in_place_;
};

}  // namespace gemmet::detail::cpu
