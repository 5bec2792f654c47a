#pragma once

// rocBLAS's batched level-1 calls and HIP's 2-D copy take two dimensions. The host loops over the
// others.

#include <algorithm>
#include <cstddef>

#include "core/strides.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail::rocm {

/// A dimension of x and out, reversed if need be so that out's stride is not negative.
struct Axis {
  std::int64_t size = 1;
  std::int64_t x = 1;
  std::int64_t out = 1;
};

/// One call's work: `batch.size` vectors, from their first elements.
struct VectorBatch {
  std::byte* x;
  std::byte* out;
  Axis vector;
  Axis batch;
};

class HostLoop {
 public:
  /// Which axes a call takes as its vector, and with that vector as its batch. Either may be left
  /// out.
  struct Takes {
    bool (*vector)(const Axis& vector);
    bool (*batch)(const Axis& vector, const Axis& batch);
  };

  /// Takes the axes that need the fewest calls. Throws Unsupported if those are still too many.
  /// x may be absent.
  HostLoop(const Operand& x, const Operand& out, Takes takes);

  /// Whether x and out are the very same elements.
  bool is_in_place(const std::byte* x, const std::byte* out) const {
    return has_equal_strides_ && x == out;
  }

  template <class Call>
  void for_each(std::byte* x, std::byte* out, const Call& call) const {
    Dims index = filled(sizes_.size(), 0);
    for (std::int64_t left = count_of(sizes_); left > 0; --left, advance(index, sizes_)) {
      for (std::int64_t vector = 0; vector < batch_.size; vector += most_vectors) {
        for (std::int64_t at = 0; at < vector_.size; at += most_length) {
          const auto place = [&](std::byte* first, const Dims& strides,
                                 std::int64_t Axis::* stride) {
            return first + (element_bytes_ * (start_.*stride + offset_of(index, strides) +
                                              (vector * batch_.*stride) + (at * vector_.*stride)));
          };
          call(VectorBatch{place(has_x_ ? x : out, x_strides_, &Axis::x),
                           place(out, out_strides_, &Axis::out),
                           {std::min(most_length, vector_.size - at), vector_.x, vector_.out},
                           {std::min(most_vectors, batch_.size - vector), batch_.x, batch_.out}});
        }
      }
    }
  }

 private:
  /// The limits of every release's 32-bit kernels, and of a grid's z dimension.
  static constexpr std::int64_t most_length = std::int64_t{1} << 30U;
  static constexpr std::int64_t most_vectors = 65535;

  bool has_x_;
  bool has_equal_strides_;
  std::int64_t element_bytes_;
  /// The offsets that reversing dimensions has added.
  Axis start_{1, 0, 0};
  Axis vector_;
  Axis batch_;
  Dims sizes_;
  Dims x_strides_;
  Dims out_strides_;
};

}  // namespace gemmet::detail::rocm
