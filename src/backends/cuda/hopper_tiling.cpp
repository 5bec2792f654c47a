#include "backends/cuda/hopper_tiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/kernel_plan.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace hopper = kernels::hopper;
using hopper::Feed;

std::vector<int> tile_widths(Feed feed) {
  switch (feed) {
    case Feed::halves: return {256, 192, 128, 64};
    case Feed::thirds: return {128};
    case Feed::float8: return {128, 64};
    default: return {256, 64};
  }
}

double tiles_of(const Problem& problem, const HopperTiling& tiling) {
  const Operand& out = problem.out;
  const std::int64_t down = round_up<std::int64_t>(
      divide_up<std::int64_t>(out.size(tiling.row_dim()), hopper::tile_rows(tiling.columns)),
      tiling.pair);
  return static_cast<double>(
      down * divide_up<std::int64_t>(out.size(tiling.column_dim()), tiling.columns) *
      count_of(part_of(out.shape, 0, out.rank() - 2)));
}

int ragged_inputs(const Problem& problem) {
  const auto count = [&](Slot slot) {
    return hopper_lines(problem, slot).value_or(HopperLines{}).is_ragged ? 1 : 0;
  };
  return count(Slot::a) + count(Slot::b);
}

/// What a tiling takes. Its times are fitted to an H100, where they are off by a seventh.
class Model {
 public:
  Model(const Problem& problem, Feed feed, const DeviceTraits& device)
      : problem_(problem), feed_(feed), device_(device) {}

  double seconds(const HopperTiling& tiling) const {
    const bool is_narrow = tiling.columns == hopper::narrow_columns;
    const double rounds = tiles_of(problem_, tiling) * tiling.splits / device_.multiprocessors;
    const auto steps =
        static_cast<double>(divide_up<std::int64_t>(hopper_steps(problem_), tiling.splits));
    const double arithmetic =
        std::ceil(rounds) * (is_narrow ? narrow_tile(tiling, steps) : wide_tile(tiling, steps));
    const double memory = reading(tiling);
    double start = is_narrow ? 1.8e-6 : 2.5e-6;
    if (tiling.reads_ragged) start = 1.35e-6 + (1.4e-6 * ragged_inputs(problem_));
    const double gathering = tiling.splits > 1 ? 0.53e-6 + (0.09e-6 * rounds * tiling.splits) : 0;
    // The larger of arithmetic and memory, and a little more where they are close.
    return copying(tiling) + start + gathering +
           std::sqrt(std::hypot(arithmetic * arithmetic, memory * memory));
  }

 private:
  double narrow_tile(const HopperTiling& tiling, double steps) const {
    const double filled =
        std::min(1.0, static_cast<double>(problem_.out.size(tiling.column_dim())) / tiling.columns);
    double step = feed_ == Feed::float8 ? 0.27e-6 : 0.14e-6 + (0.05e-6 * filled);
    if (tiling.reads_ragged) step = 0.26e-6 + (0.38e-6 * ragged_inputs(problem_));
    return (steps * step) + (filled * (0.9e-6 + (0.8e-6 * (activates() + adds()))));
  }

  double wide_tile(const HopperTiling& tiling, double steps) const {
    // A tile of 128 columns waits for its inputs, unless six products share them.
    const double columns =
        feed_ == Feed::thirds ? 6.8 * tiling.columns : std::max(tiling.columns, 153);
    const double operations = 2.0 * hopper::tile_rows(tiling.columns) * 64 * columns;
    const double rate = (tiling.pair == 2 ? 1.26 : 1.235) * device_.operations_per_second;
    return (steps * operations * device_.multiprocessors / rate) +
           (tiling.columns * (17e-9 + (20e-9 * activates()) + (32e-9 * adds())));
  }

  double reading(const HopperTiling& tiling) const {
    const double inputs = distinct_bytes(problem_.a) + distinct_bytes(problem_.b);
    const auto straddles_cache_lines = [&](Slot slot) {
      const Operand& input = problem_[slot];
      return !is_copied(slot, tiling) && 4 * distinct_bytes(input) > inputs &&
             std::max(input.stride(-1), input.stride(-2)) * bytes_of(input.dtype) % 128 != 0;
    };
    const double waste =
        straddles_cache_lines(Slot::a) || straddles_cache_lines(Slot::b) ? 1.12 : 0.97;
    return waste * (inputs + distinct_bytes(problem_.out)) / device_.bytes_per_second;
  }

  double copying(const HopperTiling& tiling) const {
    // Some of what is written stays in the cache.
    const double passes = feed_ == Feed::thirds ? 2.3 : 1.63;
    double seconds = 0;
    for (const Slot slot : {Slot::a, Slot::b}) {
      if (!is_copied(slot, tiling)) continue;
      seconds += 0.5e-6 + (passes * distinct_bytes(problem_[slot]) / device_.bytes_per_second);
    }
    return seconds > 0 ? 0.94e-6 + seconds : 0;
  }

  bool is_copied(Slot slot, const HopperTiling& tiling) const {
    return !tiling.reads(hopper_lines(problem_, slot));
  }

  double activates() const {
    return problem_.formula.activation.kind() > ActivationKind::relu ? 1 : 0;
  }
  double adds() const {
    return problem_.residual || problem_.formula.beta != ScalarUse::none ? 1 : 0;
  }

  const Problem& problem_;
  Feed feed_;
  const DeviceTraits& device_;
};

}  // namespace

std::string HopperTiling::name() const {
  return fmt::format("{}{}{}{}", is_turned ? 'b' : 'a', columns, pair == 2 ? "p" : "",
                     splits > 1 ? fmt::format("s{}", splits) : "") +
         (reads_ragged ? "r" : "");
}

std::optional<Feed> hopper_feed(const Problem& problem) {
  const DType dtype = problem.a.dtype;
  if (is_16_bit_float(dtype)) return Feed::halves;
  if (is_fp8(dtype)) return Feed::float8;
  if (dtype == DType::i8) return Feed::int8;
  if (dtype == DType::f32 && problem.precision == Precision::f32_split) return Feed::thirds;
  return std::nullopt;
}

std::int64_t hopper_steps(const Problem& problem) {
  const std::int64_t bytes = std::min<std::int64_t>(bytes_of(problem.a.dtype), 2);
  return divide_up(problem.a.size(-1), hopper::step_bytes / bytes);
}

std::vector<HopperTiling> hopper_tilings(const Problem& problem, const DeviceTraits& device) {
  const Feed feed = hopper_feed(problem).value_or(Feed::halves);
  const Operand& out = problem.out;
  const bool is_by_columns =
      out.size(-1) == 1 ||
      (out.size(-2) > 1 && std::abs(out.stride(-2)) < std::abs(out.stride(-1)));
  std::vector<HopperTiling> tilings;
  for (const int columns : tile_widths(feed)) {
    // Wide tiles leave along out's lines. Narrow ones cover its shorter side.
    HopperTiling tiling{is_by_columns, columns};
    if (columns == hopper::narrow_columns && out.size(-1) != out.size(-2)) {
      tiling.is_turned = out.size(-2) < out.size(-1);
    }
    tilings.push_back(tiling);
    if (columns == hopper::narrow_columns) {
      const double room = 2.0 * device.multiprocessors / tiles_of(problem, tiling);
      const auto most = std::min<std::int64_t>(
          {hopper::most_splits, device.most_cluster_blocks, hopper_steps(problem)});
      for (tiling.splits = 2; tiling.splits <= most && tiling.splits <= room; tiling.splits *= 2) {
        tilings.push_back(tiling);
      }
    } else if (out.size(tiling.row_dim()) > hopper::tile_rows(columns) &&
               device.most_cluster_blocks > 1) {
      tiling.pair = 2;
      tilings.push_back(tiling);
    }
  }
  for (HopperTiling tiling : ragged_inputs(problem) > 0 ? tilings : decltype(tilings){}) {
    tiling.reads_ragged = true;
    if (tiling.columns == hopper::narrow_columns) tilings.push_back(tiling);
  }
  const Model model{problem, feed, device};
  for (HopperTiling& tiling : tilings) tiling.seconds = model.seconds(tiling);
  std::ranges::stable_sort(tilings, {}, &HopperTiling::seconds);
  return tilings;
}

std::optional<HopperLines> hopper_lines(const Problem& problem, Slot slot) {
  const Operand& input = problem[slot];
  // The copy engine's strides have 40 bits.
  const auto fits = [&](std::int64_t stride) {
    return stride >= 0 && stride * bytes_of(input.dtype) < std::int64_t{1} << 40U;
  };
  if (input.dtype == DType::f32 || input.alignment < vector_bytes ||
      !std::ranges::all_of(input.strides, fits)) {
    return std::nullopt;
  }
  const int depth = slot == Slot::a ? -1 : -2;
  // A vector is one long line if it can be.
  const auto lines = is_16_bit_float(input.dtype) ? lines_of(input) : lines_along(input, depth);
  if (!lines) return std::nullopt;
  return HopperLines{lines->contiguous,
                     !lines_are_aligned(input, input.rank() + lines->contiguous)};
}

}  // namespace gemmet::detail::cuda
