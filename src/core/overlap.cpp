#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

/// Decides whether sum(stride[i] * x[i]) = target has a solution with 0 <= x[i] <= most[i].
class BoundedSum {
 public:
  void add(std::int64_t stride, std::int64_t most) {
    if (most == 0 || stride == 0) return;
    stride = std::abs(stride);
    std::size_t at = 0;
    while (at < count_ && terms_[at].stride > stride) ++at;
    if (at == count_ || terms_[at].stride != stride) {
      for (std::size_t moved = count_++; moved > at; --moved) terms_[moved] = terms_[moved - 1];
      terms_[at] = {.stride = stride};
    }
    terms_[at].most += most;
  }

  Overlap reaches(std::int64_t target) {
    for (std::size_t at = count_; at-- > 0;) {
      Term& term = terms_[at];
      term.total = terms_[at + 1].total + (term.stride * term.most);
      term.divisor = std::gcd(terms_[at + 1].divisor, term.stride);
    }
    return search(0, target);
  }

 private:
  struct Term {
    std::int64_t stride = 0;
    std::int64_t most = 0;
    // The greatest sum and the common divisor of this term and all smaller ones.
    std::int64_t total = 0;
    std::int64_t divisor = 0;
  };

  Overlap search(std::size_t at, std::int64_t target) {
    if (target == 0) return Overlap::yes;
    const Term& term = terms_[at];
    if (target < 0 || target > term.total || target % term.divisor != 0) return Overlap::no;
    const std::int64_t excess = std::max<std::int64_t>(target - terms_[at + 1].total, 0);
    const std::int64_t last = std::min(term.most, target / term.stride);
    for (std::int64_t x = divide_up(excess, term.stride); x <= last; ++x) {
      if (--steps_left_ < 0) return Overlap::undecided;
      const Overlap found = search(at + 1, target - (x * term.stride));
      if (found != Overlap::no) return found;
    }
    return Overlap::no;
  }

  // Largest stride first: two arrays, the bytes within an element, and an empty term at the end.
  std::array<Term, (2 * max_rank) + 2> terms_{};
  std::size_t count_ = 0;
  std::int64_t steps_left_ = std::int64_t{1} << 24U;
};

/// The addresses of an array's first byte and of the byte after its last.
struct ByteRange {
  std::uintptr_t begin;
  std::uintptr_t end;
};

ByteRange bytes_under(const void* first, const Layout& layout) {
  const Reach reach = reach_of(layout.shape(), layout.strides());
  const std::int64_t size = bytes_of(layout.dtype());
  const auto address = reinterpret_cast<std::uintptr_t>(first);
  return {address + static_cast<std::uintptr_t>(reach.lowest * size),
          address + static_cast<std::uintptr_t>((reach.highest + 1) * size)};
}

/// With gaps or not. It is the commonest case, and needs no sorting.
bool is_row_major(const Layout& layout) {
  std::int64_t reach = 0;
  for (int dim = layout.rank() - 1; dim >= 0; --dim) {
    if (layout.shape()[dim] == 1) continue;
    if (layout.strides()[dim] <= reach) return false;
    reach += layout.strides()[dim] * (layout.shape()[dim] - 1);
  }
  return true;
}

}  // namespace

Overlap overlap_between(const void* first, const Layout& first_layout, const void* second,
                        const Layout& second_layout) {
  if (count_of(first_layout.shape()) == 0 || count_of(second_layout.shape()) == 0) {
    return Overlap::no;
  }
  const ByteRange one = bytes_under(first, first_layout);
  const ByteRange other = bytes_under(second, second_layout);
  if (one.end <= other.begin || other.end <= one.begin) return Overlap::no;

  // Count up from the bottom of one array and down from the top of the other, until they meet.
  const auto distance = static_cast<std::int64_t>(other.end - one.begin);
  const std::int64_t unit =
      std::gcd(distance, std::gcd(bytes_of(first_layout.dtype()), bytes_of(second_layout.dtype())));
  BoundedSum sum;
  for (const Layout* layout : {&first_layout, &second_layout}) {
    const std::int64_t units = bytes_of(layout->dtype()) / unit;
    sum.add(1, units - 1);
    for (int dim = 0; dim < layout->rank(); ++dim) {
      if (layout->shape()[dim] > 1) {
        sum.add(layout->strides()[dim] * units, layout->shape()[dim] - 1);
      }
    }
  }
  return sum.reaches((distance / unit) - 1);
}

Overlap overlap_within(const Layout& layout) {
  const Dims& shape = layout.shape();
  if (count_of(shape) == 0) return Overlap::no;
  if (is_row_major(layout)) return Overlap::no;
  const Dims order = order_of(shape, layout.strides());
  std::int64_t inner_reach = 0;
  // An element repeats if steps along some dimension can be undone by the dimensions inside it.
  for (int at = order.size() - 1; at >= 0; --at) {
    const int dim = static_cast<int>(order[at]);
    if (shape[dim] == 1) continue;
    const std::int64_t stride = std::abs(layout.strides()[dim]);
    if (stride == 0) return Overlap::yes;
    if (stride <= inner_reach) {
      BoundedSum sum;
      sum.add(stride, shape[dim] - 2);
      for (int inner = at + 1; inner < order.size(); ++inner) {
        const int inner_dim = static_cast<int>(order[inner]);
        sum.add(layout.strides()[inner_dim], 2 * (shape[inner_dim] - 1));
      }
      const Overlap found = sum.reaches(inner_reach - stride);
      if (found != Overlap::no) return found;
    }
    inner_reach += stride * (shape[dim] - 1);
  }
  return Overlap::no;
}

bool same_placement(const Layout& first, const Layout& second) {
  if (first.dtype() != second.dtype() || first.shape() != second.shape()) return false;
  if (count_of(first.shape()) == 0) return true;
  for (int dim = 0; dim < first.rank(); ++dim) {
    if (first.shape()[dim] > 1 && first.strides()[dim] != second.strides()[dim]) return false;
  }
  return true;
}

}  // namespace gemmet::detail
