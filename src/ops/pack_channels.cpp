#include <gemmet/elementwise.hpp>

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/elementwise.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

/// Checks one side's shape against the other's, and returns the width of a pack.
std::int64_t checked_width(const Dims& plain, const Dims& packed, std::string_view packed_name) {
  if (packed.size() != plain.size() + 1 || packed[plain.size()] < 1 ||
      packed != packed_channels_shape(plain, packed[plain.size()])) {
    refuse(packed_name, "shape {} is not {} with its channels in packs", to_string(packed),
           to_string(plain));
  }
  return packed[plain.size()];
}

/// `packs` packs from `first` on, of `width` channels each, as `[N, packs, width, spatial...]`.
ConstView packs_of(const ConstView& view, bool is_packed, std::int64_t full_width,
                   std::int64_t first, std::int64_t packs, std::int64_t width) {
  const int last = view.rank() - 1;
  if (is_packed) {
    return view.slice(1, first, first + packs)
        .slice(last, 0, width)
        .permute(joined({0, 1, last}, part_of(row_major_order(last), 2, last)));
  }
  return view.slice(1, first * full_width, (first * full_width) + (packs * width))
      .reshape(joined({view.shape()[0], packs, width}, part_of(view.shape(), 2, last + 1)));
}

void repack(Context& ctx, const ConstView& x, const View& out, bool packs) {
  const Dims& plain = packs ? x.shape() : out.shape();
  if (plain.size() < 2) {
    refuse(packs ? "x" : "out", "needs shape (N, C, ...), not {}", to_string(plain));
  }
  const std::int64_t width =
      packs ? checked_width(plain, out.shape(), "out") : checked_width(plain, x.shape(), "x");
  check_conversion(x.dtype(), "x", out.dtype(), "out");
  check_writable(out.layout(), "out");
  if (count_of(out.shape()) == 0) return;
  check_device(x.device(), ctx.device(), "x");
  check_device(out.device(), ctx.device(), "out");
  check_apart(x.data(), x.layout(), "x", out, "out");

  const std::int64_t whole = plain[1] / width;
  const std::int64_t rest = plain[1] % width;
  const auto for_each_step = [&](const auto& visit) {
    const auto copy_packs = [&](std::int64_t first, std::int64_t count, std::int64_t channels) {
      const ConstView from = packs_of(x, !packs, width, first, count, channels);
      const ConstView to = packs_of(out, packs, width, first, count, channels);
      visit(invocation(as_given<CopyProblem>, {&from, &to}));
    };
    if (whole > 0) copy_packs(0, whole, width);
    if (rest > 0 && packs) {
      // Clearing all of the pack writes whole vectors, which is faster than clearing its end.
      const ConstView last = out.slice(1, whole, whole + 1);
      visit(invocation(as_given<FillProblem>, {&last}, {}, [] { return FillValues{}; }));
    }
    if (rest > 0) copy_packs(whole, 1, rest);
  };
  // Whatever could refuse a later step does so before the first has written.
  if (rest > 0) for_each_step([&](const auto& step) { step.reserve(ctx); });
  for_each_step([&](const auto& step) { step.run(ctx); });
}

}  // namespace
}  // namespace detail

Dims packed_channels_shape(const Dims& x, std::int64_t width) {
  using detail::refuse;
  if (x.size() < 2 || x.size() == max_rank || std::ranges::min(x) < 0) {
    refuse("x", "needs shape (N, C) and up to {} more sizes, not {}", max_rank - 3, to_string(x));
  }
  if (width < 1) refuse("width", "must be 1 or more, not {}", width);
  Dims shape = detail::joined(x, {width});
  shape[1] = detail::divide_up(x[1], width);
  return shape;
}

void pack_channels(Context& ctx, const ConstView& x, const View& out) {
  detail::repack(ctx, x, out, true);
}

void unpack_channels(Context& ctx, const ConstView& x, const View& out) {
  detail::repack(ctx, x, out, false);
}

}  // namespace gemmet
