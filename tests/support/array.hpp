#pragma once

#include <complex>
#include <cstddef>
#include <functional>
#include <gemmet/gemmet.hpp>
#include <string>
#include <vector>

namespace gemmet::test {

/// Stores one element of a host view. A real dtype takes the real part.
void write(const View& view, const Dims& index, std::complex<double> value);

/// How an array is spread over its storage.
struct Placement {
  /// Dimensions from outermost to innermost. Empty is row-major.
  Dims order{};
  /// Elements left unused after each line, each plane and so on.
  std::int64_t gap = 0;
  /// Elements from an aligned address to the lowest one.
  std::int64_t offset = 0;
  /// The innermost dimension's stride.
  std::int64_t step = 1;
  /// Bit d says that dimension d runs backwards, or that it repeats one element.
  unsigned reversed = 0;
  unsigned repeated = 0;
  bool conjugate = false;
};

Placement column_major(int rank = 2);
Placement channels_last(int rank = 4);

/// Seeded values in -1 to 1, or for integers -100 to 100, on the host and on a device. The storage
/// round and between the elements holds NaN, so a stray read spoils the result and a stray write
/// can be seen.
class Array {
 public:
  Array(Context& ctx, DType dtype, const Dims& shape, const Placement& placement, unsigned seed);

  /// What the device's copy holds after `reset`.
  View initial() { return view_of(Device::cpu(), initial_.data()); }
  View on_device() { return view_of(ctx_.device(), memory_.data()); }
  /// Replaces each initial value by a function of it.
  void edit(const std::function<std::complex<double>(std::complex<double>)>& change);
  /// Replaces the values by integers from -most to most.
  void make_integers(double most);
  void reset();

  /// Downloads the device's copy, for the next two to look at.
  View fetch();
  bool is_unchanged() const { return fetched_ == initial_; }
  bool guards_are_intact() const;

  std::string text() const;

 private:
  View view_of(Device device, void* storage) const;

  Context& ctx_;
  Layout layout_;
  bool conjugate_;
  std::int64_t first_ = 0;
  std::vector<std::byte> initial_;
  std::vector<std::byte> fetched_;
  std::vector<bool> is_element_;
  Tensor memory_;
};

}  // namespace gemmet::test
