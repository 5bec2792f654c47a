#pragma once

// The vendor's element-wise calls take two dimensions. The host loops over the others.

#include "core/strides.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail::rocm {

/// A dimension of a and out, turned so that out's stride is not negative.
struct Axis {
  std::int64_t size = 1;
  std::int64_t a = 1;
  std::int64_t out = 1;
};

/// One call's share: `batch.size` lines, from their first elements.
struct Patch {
  std::byte* a;
  std::byte* out;
  Axis line;
  Axis batch;
};

class Sweep {
 public:
  /// Which axes a call takes as its line, and with that line as its batch. Either may be left out.
  struct Takes {
    bool (*line)(const Axis& line);
    bool (*batch)(const Axis& line, const Axis& batch);
  };

  /// Takes the axes that need the fewest calls. Throws Unsupported if those are still too many.
  Sweep(const Problem& problem, Takes takes);

  /// Whether a and out are the very same elements.
  bool is_in_place(const Arguments& arguments) const {
    return has_equal_strides_ && arguments.data.a == arguments.data.out;
  }

  template <class Call>
  void each(const Arguments& arguments, const Call& call) const {
    Dims index = filled(sizes_.size(), 0);
    for (std::int64_t left = count_of(sizes_); left > 0; --left, advance(index, sizes_)) {
      for (std::int64_t line = 0; line < batch_.size; line += most_lines) {
        for (std::int64_t at = 0; at < line_.size; at += most_length) {
          const auto place = [&](std::byte* first, const Dims& strides,
                                 std::int64_t Axis::* stride) {
            return first + (element_bytes_ * (start_.*stride + offset_of(index, strides) +
                                              (line * batch_.*stride) + (at * line_.*stride)));
          };
          call(Patch{place(has_a_ ? arguments.data.a : arguments.data.out, a_strides_, &Axis::a),
                     place(arguments.data.out, out_strides_, &Axis::out),
                     {std::min(most_length, line_.size - at), line_.a, line_.out},
                     {std::min(most_lines, batch_.size - line), batch_.a, batch_.out}});
        }
      }
    }
  }

 private:
  /// What every release's kernels can count, and what a grid's last dimension can.
  static constexpr std::int64_t most_length = std::int64_t{1} << 30U;
  static constexpr std::int64_t most_lines = 65535;

  bool has_a_;
  bool has_equal_strides_;
  std::int64_t element_bytes_;
  /// The offsets that turning dimensions round has added.
  Axis start_{1, 0, 0};
  Axis line_;
  Axis batch_;
  Dims sizes_;
  Dims a_strides_;
  Dims out_strides_;
};

}  // namespace gemmet::detail::rocm
