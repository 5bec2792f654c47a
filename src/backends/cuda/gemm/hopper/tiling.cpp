#include "backends/cuda/gemm/hopper/tiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/common/kernel_plan.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace hopper = kernels::hopper;
using hopper::MmaKind;

std::vector<int> tile_widths(MmaKind kind) {
  switch (kind) {
    case MmaKind::half: return {256, 192, 128, 64};
    case MmaKind::bf16x3: return {128};
    case MmaKind::fp8: return {128, 64};
    default: return {256, 64};
  }
}

double tiles_of(const MatmulProblem& problem, const HopperTiling& tiling) {
  const Operand& out = problem.out;
  const std::int64_t tiles_m = round_up<std::int64_t>(
      divide_up<std::int64_t>(out.size(tiling.m_dim()), tiling.block_m()), tiling.cluster_m);
  return static_cast<double>(tiles_m *
                             divide_up<std::int64_t>(out.size(tiling.n_dim()), tiling.block_n) *
                             count_of(part_of(out.shape, 0, out.rank() - 2)));
}

int unaligned_inputs(const MatmulProblem& problem) {
  const auto count = [](const Operand& input, int k_dim) {
    return hopper_layout(input, k_dim).value_or(HopperLayout{}).is_unaligned ? 1 : 0;
  };
  return count(problem.a, -1) + count(problem.b, -2);
}

bool can_ping_pong(const MatmulProblem& problem, MmaKind kind, const HopperTiling& tiling) {
  const int dim = tiling.n_dim();
  const Operand& bias = problem.bias;
  if (kind != MmaKind::half || problem.batch_invariant || is_scaled(problem) ||
      problem.epilogue.beta != ScalarUse::none ||
      (bias && (bias.stride(tiling.m_dim()) != 0 || bias.stride(dim) == 0))) {
    return false;
  }
  if (!has_tma_stores(problem.out, dim)) {
    return tiling.block_n == 192 && !tiling.is_cooperative && !problem.residual &&
           is_16_bit_float(problem.out.dtype) && problem.out.stride(dim) == 1;
  }
  return tiling.block_n >= 128 && tiling.block_n <= (tiling.is_cooperative ? 256 : 192) &&
         (!problem.residual || has_tma_stores(problem.residual, dim));
}

void add_ping_pong_forms(const MatmulProblem& problem, MmaKind kind,
                         std::vector<HopperTiling>& tilings) {
  for (HopperTiling tiling : std::vector{tilings}) {
    tiling.is_ping_pong = true;
    for (const bool is_cooperative : {false, true}) {
      tiling.is_cooperative = is_cooperative;
      if (can_ping_pong(problem, kind, tiling)) tilings.push_back(tiling);
    }
  }
}

/// A smoothed roofline: the larger of two times, and a little more where they are close.
double roofline(double compute, double memory) {
  return std::sqrt(std::hypot(compute * compute, memory * memory));
}

bool is_copied(const Operand& input, int k_dim, const HopperTiling& tiling) {
  return !tiling.reads(hopper_layout(input, k_dim));
}

/// Whether the rows that TMA reads start off the lines' boundaries.
bool straddles_cache_lines(const Operand& input, int k_dim, const HopperTiling& tiling) {
  return !is_copied(input, k_dim, tiling) &&
         std::max(input.stride(-1), input.stride(-2)) * bytes_of(input.dtype) % 128 != 0;
}

/// A tiling's time. The constants are fitted to an H100, where the error is about a seventh.
class CostModel {
 public:
  CostModel(const MatmulProblem& problem, MmaKind kind, const DeviceTraits& device)
      : problem_(problem), kind_(kind), device_(device) {}

  double seconds(const HopperTiling& tiling) const {
    const bool is_narrow = tiling.block_n == hopper::narrow_block_n;
    const double waves = tiles_of(problem_, tiling) * tiling.splits / device_.multiprocessors;
    const auto k_blocks =
        static_cast<double>(divide_up<std::int64_t>(hopper_k_blocks(problem_), tiling.splits));
    if (tiling.is_ping_pong) {
      return copying(tiling) + 3.01e-6 + (0.11e-6 * tiling.cluster_m) +
             roofline(ping_pong_tiles(tiling, k_blocks, waves), ping_pong_traffic(tiling));
    }
    const double compute = std::ceil(waves) * (is_narrow ? narrow_tile(tiling, k_blocks)
                                                         : wide_tile(tiling, k_blocks));
    double start = is_narrow ? 1.8e-6 : 2.5e-6;
    if (tiling.reads_unaligned) start = 1.35e-6;
    const double reduction = tiling.splits > 1 ? 0.53e-6 + (0.09e-6 * waves * tiling.splits) : 0;
    return copying(tiling) + start + reduction + roofline(compute, reading(tiling));
  }

 private:
  double narrow_tile(const HopperTiling& tiling, double k_blocks) const {
    const double filled =
        std::min(1.0, static_cast<double>(problem_.out.size(tiling.n_dim())) / tiling.block_n);
    double per_k_block = kind_ == MmaKind::fp8 ? 0.27e-6 : 0.14e-6 + (0.05e-6 * filled);
    const int unaligned = tiling.reads_unaligned ? unaligned_inputs(problem_) : 0;
    if (unaligned > 0) per_k_block = 0.26e-6 + (0.38e-6 * unaligned);
    // The unaligned loader's pipeline fills anew for each tile.
    return (1.4e-6 * unaligned) + (k_blocks * per_k_block) +
           (filled * (0.9e-6 + (0.8e-6 * (activates() + adds()))));
  }

  double wide_tile(const HopperTiling& tiling, double k_blocks) const {
    // A tile of 128 columns is bound by its loads, unless bf16x3's six products share them.
    const double columns =
        kind_ == MmaKind::bf16x3 ? 6.8 * tiling.block_n : std::max(tiling.block_n, 153);
    const double operations = 2.0 * tiling.block_m() * 64 * columns;
    const double rate = (tiling.cluster_m == 2 ? 1.26 : 1.235) * device_.operations_per_second;
    return (k_blocks * operations * device_.multiprocessors / rate) +
           (tiling.block_n * (17e-9 + (20e-9 * activates()) + (32e-9 * adds())));
  }

  double ping_pong_tiles(const HopperTiling& tiling, double k_blocks, double waves) const {
    // Such rows take two requests of the L2 cache each, and multicast spares some.
    const int straddling = static_cast<int>(straddles_cache_lines(problem_.a, -1, tiling)) +
                           static_cast<int>(straddles_cache_lines(problem_.b, -2, tiling));
    const double columns = 0.767 * (tiling.block_n + 35) *
                           (1 + (straddling * (tiling.cluster_m == 2 ? 0.054 : 0.135)));
    const double mainloop = k_blocks * 2 * tiling.block_m() * 64 * columns *
                            device_.multiprocessors / device_.operations_per_second;
    const double epilogue = tiling.block_n * ping_pong_column(tiling);
    const double tiles = std::ceil(waves);
    // The SMs that idle in the last wave leave the others more power and cache bandwidth.
    const double mainloops = (tiles - (0.29 * (tiles - waves))) * mainloop;
    if (tiling.is_cooperative) return (1.066 * mainloops) + (0.735 * tiles * epilogue);
    // Either the tensor cores are the limit, or one warpgroup's tiles from start to end.
    const double turns = std::ceil(tiles / 2);
    return std::max(mainloops + epilogue + (0.49 * (tiles - 1) * epilogue),
                    (0.82 * turns * (mainloop + epilogue)) + (2 * turns == tiles ? mainloop : 0));
  }

  /// One column's share of a warpgroup's epilogue.
  double ping_pong_column(const HopperTiling& tiling) const {
    const ActivationKind kind = problem_.epilogue.activation.kind();
    double activation = kind > ActivationKind::relu ? 15.9e-9 : 0;
    if (kind == ActivationKind::gelu || kind == ActivationKind::gelu_tanh) activation = 10.3e-9;
    return (is_skewed(tiling) ? 18e-9 : 5.8e-9) + activation + (7.5e-9 * adds());
  }

  double ping_pong_traffic(const HopperTiling& tiling) const {
    const double inputs = distinct_bytes(problem_.a) + distinct_bytes(problem_.b);
    // Short rows share their cache lines with their neighbours, and waste none.
    const double whole = 0.97 * (inputs + distinct_bytes(problem_.out)) / device_.bytes_per_second;
    // Skewed rows end in partial sectors, and take about as long again.
    const double more = is_skewed(tiling) || problem_.residual ? distinct_bytes(problem_.out) : 0;
    return (problem_.a.size(-1) > 256 ? reading(tiling) : whole) +
           (0.97 * more / device_.bytes_per_second);
  }

  bool is_skewed(const HopperTiling& tiling) const {
    return !has_tma_stores(problem_.out, tiling.n_dim());
  }

  double reading(const HopperTiling& tiling) const {
    const double inputs = distinct_bytes(problem_.a) + distinct_bytes(problem_.b);
    const auto is_wasteful = [&](const Operand& input, int k_dim) {
      return 4 * distinct_bytes(input) > inputs && straddles_cache_lines(input, k_dim, tiling);
    };
    const double waste = is_wasteful(problem_.a, -1) || is_wasteful(problem_.b, -2) ? 1.12 : 0.97;
    return waste * (inputs + distinct_bytes(problem_.out)) / device_.bytes_per_second;
  }

  double copying(const HopperTiling& tiling) const {
    // Some of what is written stays in the cache.
    const double passes = kind_ == MmaKind::bf16x3 ? 2.3 : 1.63;
    const auto copy = [&](const Operand& input, int k_dim) {
      if (!is_copied(input, k_dim, tiling)) return 0.0;
      return 0.5e-6 + (passes * distinct_bytes(input) / device_.bytes_per_second);
    };
    const double seconds = copy(problem_.a, -1) + copy(problem_.b, -2);
    return seconds > 0 ? 0.94e-6 + seconds : 0;
  }

  /// All but the identity, ReLU and a 16-bit GELU take the epilogue's slower, rolled loop.
  double activates() const {
    const ActivationKind kind = problem_.epilogue.activation.kind();
    if ((kind == ActivationKind::gelu || kind == ActivationKind::gelu_tanh) &&
        is_16_bit_float(problem_.out.dtype) && adds() == 0) {
      return 0.3;
    }
    return kind > ActivationKind::relu ? 1 : 0;
  }
  double adds() const {
    return problem_.residual || problem_.epilogue.beta != ScalarUse::none ? 1 : 0;
  }

  const MatmulProblem& problem_;
  MmaKind kind_;
  const DeviceTraits& device_;
};

}  // namespace

std::string HopperTiling::name() const {
  return fmt::format("{}{}{}{}", swap_ab ? 'b' : 'a', block_n, cluster_m == 2 ? "p" : "",
                     splits > 1 ? fmt::format("s{}", splits) : "") +
         (reads_unaligned ? "r" : "") + (is_cooperative ? "c" : "") +
         (is_ping_pong && !is_cooperative ? "t" : "");
}

std::optional<MmaKind> hopper_mma_kind(const MatmulProblem& problem) {
  const DType dtype = problem.a.dtype;
  if (is_16_bit_float(dtype)) return MmaKind::half;
  if (is_fp8(dtype)) return MmaKind::fp8;
  if (dtype == DType::i8) return MmaKind::int8;
  if (dtype == DType::f32 && problem.precision == Precision::f32_split &&
      !problem.batch_invariant) {
    return MmaKind::bf16x3;
  }
  return std::nullopt;
}

std::int64_t hopper_k_blocks(const MatmulProblem& problem) {
  const std::int64_t bytes = std::min<std::int64_t>(bytes_of(problem.a.dtype), 2);
  return divide_up(problem.a.size(-1), hopper::block_k_bytes / bytes);
}

bool has_tma_stores(const Operand& out, int dim) {
  const auto layout = hopper_layout(out, dim);
  // TMA writes a row's last vector whole.
  return is_16_bit_float(out.dtype) && layout && !layout->is_unaligned && out.stride(dim) == 1 &&
         out.size(dim) % per_vector(out.dtype) == 0 && layout->contiguous == dim;
}

std::vector<HopperTiling> hopper_tilings(const MatmulProblem& problem, const DeviceTraits& device) {
  const MmaKind kind = hopper_mma_kind(problem).value_or(MmaKind::half);
  const Operand& out = problem.out;
  const bool is_column_major =
      out.size(-1) == 1 ||
      (out.size(-2) > 1 && std::abs(out.stride(-2)) < std::abs(out.stride(-1)));
  std::vector<HopperTiling> tilings;
  for (const int block_n : tile_widths(kind)) {
    // A wide tile's n is out's contiguous dimension, for its stores. A narrow one's is the shorter.
    HopperTiling tiling{is_column_major, block_n};
    if (block_n == hopper::narrow_block_n && out.size(-1) != out.size(-2)) {
      tiling.swap_ab = out.size(-2) < out.size(-1);
    }
    // B's scale multiplies before A's.
    if (problem.batch_invariant && is_scaled(problem)) tiling.swap_ab = false;
    tilings.push_back(tiling);
    if (block_n == hopper::narrow_block_n) {
      if (problem.batch_invariant && kind != MmaKind::int8) continue;
      const double room = 2.0 * device.multiprocessors / tiles_of(problem, tiling);
      const auto most = std::min<std::int64_t>(
          {hopper::max_splits, device.most_cluster_blocks, hopper_k_blocks(problem)});
      for (tiling.splits = 2; tiling.splits <= most && tiling.splits <= room; tiling.splits *= 2) {
        tilings.push_back(tiling);
      }
    } else if (out.size(tiling.m_dim()) > tiling.block_m() && device.most_cluster_blocks > 1) {
      tiling.cluster_m = 2;
      tilings.push_back(tiling);
    }
  }
  for (HopperTiling tiling : unaligned_inputs(problem) > 0 ? tilings : decltype(tilings){}) {
    tiling.reads_unaligned = true;
    if (tiling.block_n == hopper::narrow_block_n) tilings.push_back(tiling);
  }
  add_ping_pong_forms(problem, kind, tilings);
  const CostModel model{problem, kind, device};
  const bool has_ping_pong = tilings.back().is_ping_pong;
  for (HopperTiling& tiling : tilings) {
    // The two kernels' models were fitted apart, and side by side the other's is too low.
    const bool is_other = has_ping_pong && !tiling.is_ping_pong && tiling.block_m() > 64;
    tiling.seconds = (is_other ? 1.15 : 1) * model.seconds(tiling);
  }
  std::ranges::stable_sort(tilings, {}, &HopperTiling::seconds);
  return tilings;
}

bool fills_wide_tiles(double outputs, std::int64_t shorter_side, const DeviceTraits& device) {
  return shorter_side > 64 && outputs >= 0.7 * 128 * 128 * device.multiprocessors;
}

bool ping_pong_beats_cublas(const MatmulProblem& problem, const DeviceTraits& device) {
  const auto elements = static_cast<double>(count_of(problem.out.shape));
  if (!is_16_bit_float(problem.a.dtype) ||
      !fills_wide_tiles(elements, std::min(problem.out.size(-2), problem.out.size(-1)), device)) {
    return false;
  }
  const HopperTiling tiling = hopper_tilings(problem, device).front();
  if (!tiling.is_ping_pong || is_copied(problem.a, -1, tiling) ||
      is_copied(problem.b, -2, tiling)) {
    return false;
  }
  // Fitted like the tilings' model. Its tiles suit any size, but hide little of the epilogue.
  const double residual = problem.residual ? 1 : 0;
  const double gelu = problem.epilogue.activation.kind() == ActivationKind::gelu_tanh ? 1 : 0;
  const double writing = distinct_bytes(problem.out) / device.bytes_per_second;
  const double reading =
      (distinct_bytes(problem.a) + distinct_bytes(problem.b)) / device.bytes_per_second;
  const double multiplying =
      128 * elements * static_cast<double>(hopper_k_blocks(problem)) / device.operations_per_second;
  const double cublas =
      3.6e-6 + (0.26e-6 * residual) +
      roofline((0.91 * multiplying) + ((0.64 + (1.08 * residual) + (0.7 * gelu)) * writing),
               1.04 * (reading + ((1 + residual) * writing)));
  // A close call goes to cuBLAS, unless a block has tiles enough to hide most of its epilogues.
  const bool hides =
      !tiling.is_cooperative && tiles_of(problem, tiling) > 3 * device.multiprocessors;
  return tiling.seconds < (hides ? 1.02 : 0.97) * cublas;
}

std::optional<HopperLayout> hopper_layout(const Operand& input, int k_dim) {
  // A tensor map's strides have 40 bits.
  const auto fits = [&](std::int64_t stride) {
    return stride >= 0 && stride * bytes_of(input.dtype) < std::int64_t{1} << 40U;
  };
  if (input.dtype == DType::f32 || input.alignment < vector_bytes ||
      !std::ranges::all_of(input.strides, fits)) {
    return std::nullopt;
  }
  // Only 16-bit inputs may be MN-major. A vector is one long row if it can be.
  const auto order =
      is_16_bit_float(input.dtype) ? matrix_order(input) : matrix_order(input, k_dim);
  if (!order) return std::nullopt;
  return HopperLayout{order->contiguous,
                      !rows_are_aligned(input, input.rank() + order->contiguous)};
}

}  // namespace gemmet::detail::cuda
