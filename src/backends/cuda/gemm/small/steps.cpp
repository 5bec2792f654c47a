#include "backends/cuda/gemm/small/steps.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <functional>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/gemm/small/box_layout.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace small = kernels::small;
using kernels::Divisor;

/// The problem with m as out's longer side, which transposes it if need be.
MatmulProblem with_long_m(MatmulProblem problem) {
  if (problem.out.size(-2) >= problem.out.size(-1)) return problem;
  std::swap(problem.a, problem.b);
  for (Operand* operand :
       {&problem.a, &problem.b, &problem.bias, &problem.residual, &problem.out}) {
    if (!*operand) continue;
    std::swap(operand->shape[-2], operand->shape[-1]);
    std::swap(operand->strides[-2], operand->strides[-1]);
  }
  return problem;
}

small::Offsets offsets_along(const MatmulProblem& problem, int dim) {
  return {problem.a.stride(dim), problem.b.stride(dim), addend_strides(problem, dim)};
}

small::Offsets operator*(const small::Offsets& strides, std::int64_t count) {
  const auto& [bias, residual, out] = strides.addends;
  return {strides.a * count, strides.b * count, {bias * count, residual * count, out * count}};
}

/// One long dimension, cut into steps.
struct Cut {
  std::int64_t total = 1;
  int size = 1;

  std::int64_t steps() const { return divide_up<std::int64_t>(total, size); }
  BoxDim dim(std::int64_t stride) const {
    return {size, static_cast<int>(total - ((steps() - 1) * size)), stride};
  }
};

Cut uncut(std::int64_t size) { return {size, static_cast<int>(size)}; }

/// One step's matrices, and how tiles cover them.
struct Step {
  Cut batch{};
  Cut m{};
  Cut n{};
  Cut k{};
  /// The dimension that `batch` cuts, or else -1.
  int batch_dim = -1;
  small::TileShape tile;
  /// Whether spare threads take slices of k, and not further matrices.
  bool slices_k = false;

  int tiles_m() const { return divide_up(m.size, tile.rows); }
  int tiles_n() const { return divide_up(n.size, tile.columns); }
  int tiles() const { return batch.size * tiles_m() * tiles_n(); }

  BoxDims dims_of(const Operand& operand, const Cut& rows, const Cut& columns) const {
    return {batch.dim(batch_dim < 0 ? 0 : operand.stride(batch_dim)), rows.dim(operand.stride(-2)),
            columns.dim(operand.stride(-1))};
  }
};

enum class Role : std::uint8_t { a, b, out };

/// The first warp's first access, as tiles.cuh makes it.
BoxAccess access_of(const Step& step, Role role, std::int64_t element_bytes) {
  const bool is_mma = step.tile.is_mma();
  BoxAccess access{.element_bytes = static_cast<int>(element_bytes), .is_input = role != Role::out};
  for (int lane = 0; lane < 32; ++lane) {
    const int spare = is_mma ? 0 : lane / step.tiles_n() / step.tiles_m();
    const int matrix = std::min(spare, step.batch.size - 1);
    const int row =
        std::min(is_mma ? lane / 4 : lane / step.tiles_n() % step.tiles_m(), step.m.size - 1);
    const int mma_column = role == Role::out ? 2 * (lane % 4) : lane / 4;
    const int column = std::min(is_mma ? mma_column : lane % step.tiles_n(), step.n.size - 1);
    const int k = std::min(is_mma ? lane % 4 : (step.slices_k ? spare : 0), step.k.size - 1);
    access.lanes[lane] = {matrix, role == Role::b ? k : row, role == Role::a ? k : column};
  }
  const int rows = role == Role::b ? step.k.size : step.tile.rows;
  const int columns = role == Role::a ? step.k.size : step.tile.columns;
  access.count = step.tiles() * rows * columns / 32.0;
  return access;
}

/// The bitwise or of the strides that lead to an operand's boxes.
std::int64_t origin_strides(const small::Product& product, const auto& select) {
  std::int64_t bits = product.steps > 1 ? select(product.step_strides) : 0;
  for (int dim = 0; dim < product.outer.rank; ++dim) {
    bits |= select(product.outer.dims[dim].strides);
  }
  return bits;
}

/// All but the splits. `shared_bytes` is that of a's box and b's.
std::optional<small::Product> product_of(const MatmulProblem& problem, const Step& step,
                                         const small::Offsets& step_strides) {
  const std::int64_t steps = step.batch.steps() * step.m.steps() * step.k.steps();
  small::Product product{
      .conjugates_a = problem.a.conjugate,
      .conjugates_b = problem.b.conjugate,
      .outer = nest_of(problem, offsets_along, 0, problem.out.rank() - 2, step.batch_dim),
      .steps = static_cast<int>(steps),
      .step_strides = step_strides,
      .m = step.m.size,
      .n = step.n.size,
      .k = step.k.size,
      .tile = step.tile,
      .tiles_m = small::BoxDivisor{step.tiles_m()},
      .tiles_n = small::BoxDivisor{step.tiles_n()}};
  if (steps > (1 << 29) / product.outer.count) return std::nullopt;
  const std::int64_t bytes = bytes_of(problem.a.dtype);
  const auto a = lay_out_box(problem.a, step.dims_of(problem.a, step.m, step.k),
                             origin_strides(product, std::mem_fn(&small::Offsets::a)),
                             access_of(step, Role::a, bytes));
  const auto b = lay_out_box(problem.b, step.dims_of(problem.b, step.k, step.n),
                             origin_strides(product, std::mem_fn(&small::Offsets::b)),
                             access_of(step, Role::b, bytes));
  if (!a || !b) return std::nullopt;
  product.a_box = a->box;
  product.b_box = b->box;
  product.b_box.byte_offset = a->bytes;
  product.shared_bytes = a->bytes + b->bytes;
  return product;
}

/// Cuts `total` matrices or rows, which have so many bytes and threads' tiles each.
Cut cut_for(std::int64_t total, std::int64_t bytes, double lanes, const SmallTiling& tiling,
            std::int64_t wanted_steps, std::int64_t multiple) {
  std::int64_t size = std::max<std::int64_t>(tiling.step_bytes() / bytes, 1);
  // Every thread should get the same number of tiles: in a small problem one, to fill more SMs.
  const double per_turn = small::threads / lanes;
  const double spread =
      std::max(static_cast<double>(total) / static_cast<double>(wanted_steps), per_turn);
  const double turns = std::floor(std::min(static_cast<double>(size), spread) / per_turn);
  if (turns >= 1) size = std::max<std::int64_t>(static_cast<std::int64_t>(turns * per_turn), 1);
  // Steps then begin on the boundaries of vectors, and mostly of sectors.
  if (size >= 64 || (multiple > 8 && size >= multiple)) size -= size % multiple;
  return {total, static_cast<int>(std::min(size, total))};
}

/// Whether an addend's vectors are at the same offsets as out's.
bool is_like_out(const Operand& addend, const Operand& out) {
  return addend && addend.strides == out.strides &&
         std::min(addend.alignment, out.alignment) >= vector_bytes;
}

std::optional<small::MatmulParams> with_out(const MatmulProblem& problem, const Step& step,
                                            const small::Product& product) {
  const Operand& out = problem.out;
  const BoxDims dims = step.dims_of(out, step.m, step.n);
  const auto layout = lay_out_box(
      out, dims,
      origin_strides(product, [](const small::Offsets& strides) { return strides.addends.out; }),
      access_of(step, Role::out, bytes_of(accumulator_of(out.dtype))));
  if (!layout || product.shared_bytes + layout->bytes > small::max_shared_bytes) {
    return std::nullopt;
  }
  small::MatmulParams params{
      .product = product,
      .tiles = step.tiles(),
      .epilogue = kernel_epilogue(problem),
      .is_plain = !problem.bias && !problem.residual && !problem.epilogue.has_activation() &&
                  !out.conjugate,
      .is_wide = out.dtype != problem.a.dtype,
      .out_box = layout->box,
      .is_like_out = {is_like_out(problem.bias, out), is_like_out(problem.residual, out), true}};
  params.out_box.byte_offset = product.shared_bytes;
  params.product.shared_bytes += layout->bytes;
  for (int rank = 0; rank < 3; ++rank) {
    const int dim = layout->order[rank];
    if (dims[dim].size == 1) break;
    params.strides[rank] = addend_strides(problem, dim == 0 ? step.batch_dim : dim - 3);
    if (rank < 2) params.sizes[rank] = Divisor{dims[dim].size};
  }
  for (int rank = 0; rank < 2; ++rank) {
    const auto& [bias, residual, own] = params.strides[rank];
    const kernels::Addends<std::int64_t>& next = params.strides[rank + 1];
    const std::int64_t size = params.sizes[rank].value;
    params.carries[rank] = {next.bias - (size * bias), next.residual - (size * residual),
                            next.out - (size * own)};
  }
  return params;
}

}  // namespace

std::string SmallTiling::name() const {
  return fmt::format("{}x{}x{}k", tile.rows, tile.columns, step_kib);
}

std::optional<small::MatmulParams> small_matmul_params(const MatmulProblem& given,
                                                       const SmallTiling& tiling,
                                                       int multiprocessors) {
  const MatmulProblem problem = with_long_m(given);
  const std::int64_t m = problem.out.size(-2);
  const std::int64_t n = problem.out.size(-1);
  const std::int64_t k = problem.a.size(-1);
  const std::int64_t bytes = bytes_of(problem.a.dtype);
  const std::int64_t sum_bytes = bytes_of(accumulator_of(problem.a.dtype));
  if (n > max_small_side ||
      k > small::max_shared_bytes / (bytes * (n + std::min<std::int64_t>(m, 16)))) {
    return std::nullopt;
  }
  const std::int64_t row_bytes = (k * bytes) + (n * sum_bytes);
  const std::int64_t b_bytes = k * n * bytes;
  const Dims batch = part_of(problem.out.shape, 0, problem.out.rank() - 2);
  const std::int64_t wanted_steps = 2 * std::int64_t{multiprocessors};
  const auto lanes_across =
      static_cast<double>(divide_up<std::int64_t>(n, tiling.tile.columns) * tiling.tile.lanes());

  Step step{.n = uncut(n), .k = uncut(k), .tile = tiling.tile};
  small::Offsets step_strides;
  std::int64_t broadcast_bytes = 0;
  if (!batch.empty() && (m <= 32 || m <= (tiling.step_bytes() - b_bytes) / row_bytes)) {
    step.m = uncut(m);
    step.batch_dim = static_cast<int>(std::ranges::max_element(batch) - batch.begin());
    const small::Offsets strides = offsets_along(problem, step.batch_dim);
    broadcast_bytes = (strides.a == 0 ? m * k * bytes : 0) + (strides.b == 0 ? b_bytes : 0);
    const std::int64_t total = batch[step.batch_dim];
    step.batch =
        cut_for(total, (m * row_bytes) + b_bytes - broadcast_bytes, lanes_across * step.tiles_m(),
                tiling, divide_up(wanted_steps, count_of(batch) / total), 8);
    step_strides = strides * step.batch.size;
  } else {
    broadcast_bytes = b_bytes;
    step.m = cut_for(m, row_bytes, lanes_across / tiling.tile.rows, tiling,
                     divide_up(wanted_steps, count_of(batch)), 16);
    step_strides = offsets_along(problem, -2) * step.m.size;
    step_strides.b = 0;
  }
  std::optional<small::Product> product = product_of(problem, step, step_strides);
  if (!product) return std::nullopt;
  product->swap_ab = given.out.size(-2) < given.out.size(-1);

  // A block loads a broadcast input once, and takes enough steps to repay that.
  const std::int64_t own_bytes = step.m.size * row_bytes * step.batch.size;
  const std::int64_t steps_each = std::clamp<std::int64_t>(
      divide_up(8 * broadcast_bytes, own_bytes), 1,
      std::max<std::int64_t>(product->steps * product->outer.count / (8 * wanted_steps), 1));
  product->splits = Divisor{divide_up<std::int64_t>(product->steps, steps_each)};
  return with_out(problem, step, *product);
}

std::optional<small::SplitKParams> small_split_k_params(const MatmulProblem& problem,
                                                        const SmallTiling& tiling,
                                                        int multiprocessors) {
  const std::int64_t m = problem.out.size(-2);
  const std::int64_t n = problem.out.size(-1);
  const std::int64_t k = problem.a.size(-1);
  if (std::max(m, n) > max_small_side || count_of(problem.out.shape) > 1 << 29) return std::nullopt;
  Step step{.m = uncut(m), .n = uncut(n), .tile = tiling.tile, .slices_k = true};
  const int slices = small::threads / tiling.tile.lanes() / step.tiles();
  if (slices == 0) return std::nullopt;

  // A short k takes shorter steps, to spread over more SMs.
  const std::int64_t bytes = bytes_of(problem.a.dtype);
  const std::int64_t items = count_of(problem.out.shape) / (m * n);
  const std::int64_t fitting = tiling.step_bytes() / ((m + n) * bytes);
  const std::int64_t spread = k / divide_up<std::int64_t>(std::int64_t{2} * multiprocessors, items);
  const std::int64_t size = std::max<std::int64_t>(std::clamp(spread, fitting / 4, fitting), 8);
  const std::int64_t multiple =
      std::clamp<std::int64_t>(std::bit_floor<std::uint64_t>(size) / 2, 8, 128);
  step.k = {k, static_cast<int>(std::min(size - (size % multiple), k))};
  std::optional<small::Product> product = product_of(
      problem, step, {problem.a.stride(-1) * step.k.size, problem.b.stride(-2) * step.k.size, {}});
  if (!product) return std::nullopt;

  const int stage_bytes = product->shared_bytes;
  product->shared_bytes =
      std::max(2 * stage_bytes,
               static_cast<int>(slices * m * n * bytes_of(accumulator_of(problem.a.dtype))));
  if (product->shared_bytes > small::max_shared_bytes) return std::nullopt;
  // One wave of blocks.
  const int resident = std::min(
      small::blocks_per_sm(static_cast<int>(bytes)),
      kernels::hopper_sm_shared_bytes / (product->shared_bytes + kernels::reserved_shared_bytes));
  const std::int64_t most =
      std::max<std::int64_t>(std::int64_t{resident} * multiprocessors / items, 1);
  const auto splits =
      divide_up<std::int64_t>(product->steps, divide_up<std::int64_t>(product->steps, most));
  product->splits = Divisor{splits};
  return small::SplitKParams{
      .product = *product,
      .last_k = step.k.dim(0).last_size,
      .slices = slices,
      .stage_bytes = stage_bytes,
      .epilogue = kernel_epilogue(problem),
      .outputs = nest_of(problem, addend_strides<MatmulProblem>, 0, problem.out.rank()),
      .lanes_log = clamped_log2(divide_up<std::int64_t>(splits, 8), 0, 6)};
}

}  // namespace gemmet::detail::cuda
