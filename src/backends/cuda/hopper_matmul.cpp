#include "backends/cuda/candidates.hpp"
#include "backends/cuda/hopper_tiling.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "backends/cuda/kernels/thirds.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace hopper = kernels::hopper;
using hopper::Feed;
using vendor::cuda::TiledArray;

/// An input as the copy engine reads it.
struct Source {
  Slot slot;
  Ref matrices;
  int along;
  /// How many arrays each matrix has been split into. They follow one another.
  std::int64_t planes = 1;
  bool is_ragged = false;

  bool is_along_depth() const { return along == (slot == Slot::a ? -1 : -2); }
  std::int64_t count() const {
    return matrices.rank() == 3 && matrices.stride(0) != 0 ? matrices.size(0) : 1;
  }

  TiledArray array(int tile_lines) const {
    const std::int64_t size = bytes_of(matrices.dtype);
    const std::int64_t length = matrices.size(along);
    const std::int64_t lines = matrices.size(-3 - along);
    const std::int64_t line =
        lines > 1 ? matrices.stride(-3 - along) * size : round_up(length * size, vector_bytes);
    std::int64_t matrix = count() > 1 ? matrices.stride(0) * size : line;
    if (planes > 1) matrix = lines * line;
    const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
    return {static_cast<int>(size),
            {bits(length), bits(lines), bits(count() * planes)},
            {bits(line), bits(matrix)},
            static_cast<std::uint32_t>(tile_lines)};
  }
};

/// How one input is described to the kernel.
class Boxes {
 public:
  /// A tile has `rows` of the input's rows, in `parts`.
  Boxes(const Source& source, int rows, int parts)
      : slot_(source.slot),
        input_{.dtype = source.matrices.dtype,
               .is_along_depth = source.is_along_depth(),
               .is_batched = source.count() > 1},
        whole_(source.array((source.is_along_depth() ? rows : 64) / parts)),
        last_(whole_) {
    if (source.is_ragged) {
      ragged_ = {nullptr, static_cast<std::int64_t>(whole_.strides[0]),
                 source.count() > 1 ? static_cast<std::int64_t>(whole_.strides[1]) : 0,
                 static_cast<int>(whole_.sizes[0]) * whole_.element_bytes,
                 static_cast<int>(whole_.sizes[1])};
    }
    last_.tile_lines = static_cast<std::uint32_t>(
        source.is_along_depth() ? whole_.sizes[1] % whole_.tile_lines : 0);
  }

  hopper::Matmul::Input at(const Arguments& arguments) const {
    hopper::Matmul::Input input = input_;
    if (ragged_) {
      input.ragged = *ragged_;
      input.ragged.first = arguments.data[slot_];
      return input;
    }
    input.boxes = tensor_map(whole_, arguments.data[slot_]);
    if (last_.tile_lines > 0) input.last_box = tensor_map(last_, arguments.data[slot_]);
    return input;
  }

 private:
  Slot slot_;
  hopper::Matmul::Input input_;
  TiledArray whole_;
  TiledArray last_;
  std::optional<hopper::RaggedLines> ragged_;
};

class HopperMatmul final : public Plan {
 public:
  HopperMatmul(kernels::Launcher<hopper::Matmul> launcher, const kernels::Target& target,
               const Problem& problem, const HopperTiling& tiling, const Source& left,
               const Source& right)
      : Plan("hopper:" + tiling.name()),
        launcher_(launcher),
        target_(target),
        left_(left, hopper::tile_rows(tiling.columns), 1),
        right_(right, tiling.columns, tiling.pair) {
    work_.formula = kernel_formula(problem);
    work_.out_dtype = problem.out.dtype;
    work_.rows = static_cast<int>(problem.out.size(tiling.row_dim()));
    work_.columns = static_cast<int>(problem.out.size(tiling.column_dim()));
    work_.steps = static_cast<int>(hopper_steps(problem));
    schedule(tiling, problem.out.rank() == 3 ? problem.out.size(0) : 1);
    place_terms(problem, tiling);
  }

  void run(Queue& queue, const Arguments& arguments) const override {
    hopper::Matmul work = work_;
    bind(work.formula, arguments);
    work.left = left_.at(arguments);
    work.right = right_.at(arguments);
    for (std::size_t term = 0; term < terms_.size(); ++term) {
      if (terms_[term]) work.terms[term].data = arguments.data[*terms_[term]];
    }
    vendor::cuda::check(launcher_(work, target_, CudaQueue::of(queue).native()),
                        "gemmet's Hopper kernel");
  }

 private:
  void schedule(const HopperTiling& tiling, std::int64_t matrices) {
    const int down = divide_up(work_.rows, hopper::tile_rows(tiling.columns) * tiling.pair);
    const int across = divide_up(work_.columns, tiling.columns);
    // About as many rows as the blocks at work then have columns.
    const int band_height = std::min(down, 16 / tiling.pair);
    work_.pair = tiling.pair;
    work_.splits = tiling.splits;
    work_.cluster_log = std::countr_zero(static_cast<unsigned>(tiling.pair * tiling.splits));
    work_.tiles_down = down;
    work_.tiles_across = across;
    work_.tiles = down * across * static_cast<int>(matrices);
    work_.matrix_tiles = kernels::Divisor{std::int64_t{down} * across};
    work_.band_tiles = kernels::Divisor{std::int64_t{band_height} * across};
    work_.band_height = kernels::Divisor{band_height};
    work_.last_band_height = kernels::Divisor{std::max(down % band_height, 1)};
  }

  void place_terms(const Problem& problem, const HopperTiling& tiling) {
    const auto place = [&](Slot slot, hopper::Term term) {
      const Operand& operand = problem[slot];
      if (!operand) return;
      terms_[term] = slot;
      work_.terms[term] = {nullptr, operand.stride(tiling.row_dim()),
                           operand.stride(tiling.column_dim()),
                           operand.rank() == 3 ? operand.stride(0) : 0};
    };
    const auto is_constant = [&](Slot slot, int dim) {
      return problem[slot] && problem[slot].stride(dim) == 0;
    };
    place(Slot::out, hopper::out);
    place(Slot::residual, hopper::residual);
    place(Slot::c, tiling.is_turned ? hopper::column_scale : hopper::row_scale);
    place(Slot::d, tiling.is_turned ? hopper::row_scale : hopper::column_scale);
    if (is_constant(Slot::bias, tiling.column_dim())) return place(Slot::bias, hopper::row_bias);
    place(Slot::bias,
          is_constant(Slot::bias, tiling.row_dim()) ? hopper::column_bias : hopper::matrix_bias);
  }

  hopper::Matmul work_;
  kernels::Launcher<hopper::Matmul> launcher_;
  kernels::Target target_;
  Boxes left_;
  Boxes right_;
  std::array<std::optional<Slot>, hopper::term_count> terms_;
};

/// The copy engine is at its fastest on whole 128-byte lines, unless they are mostly padding.
std::int64_t line_multiple(std::int64_t length, DType dtype) {
  return (length * bytes_of(dtype) > hopper::step_bytes / 4 ? hopper::step_bytes : vector_bytes) /
         bytes_of(dtype);
}

/// Copies an input to where the copy engine can read it, as thirds if it is f32.
Source staged(Recipe& recipe, Slot slot, const Planner& planner) {
  const Ref given = recipe.operands()[slot];
  const int rank = given.rank();
  Source source{slot, given, slot == Slot::a ? -1 : -2};
  const int across = -3 - source.along;
  if (bytes_of(given.dtype) > 1 && given.size(across) > 1 &&
      (given.size(source.along) == 1 ||
       std::abs(given.stride(across)) < std::abs(given.stride(source.along)))) {
    source.along = across;
  }
  const bool splits = given.dtype == DType::f32;
  const DType dtype = splits ? DType::bf16 : given.dtype;
  Dims shape = given.shape;
  if (rank == 3) shape[0] = source.count();
  const Ref held = given.with(shape, given.strides);
  const std::int64_t length = given.size(source.along);
  shape[rank + source.along] = round_up(length, line_multiple(length, dtype));
  const Dims order = source.along == -1 ? row_major_order(rank) : column_major_order(rank);

  Ref copy;
  if (splits) {
    const std::int64_t lines = given.size(-3 - source.along);
    const std::int64_t vectors = shape[rank + source.along] / per_vector(dtype);
    source.planes = 3;
    copy = recipe.scratch(dtype, {source.planes, count_of(shape)}, row_major_order(2), slot)
               .with(shape, dense_strides(shape, order));
    const kernels::Thirds work{{},
                               length,
                               kernels::Divisor{vectors},
                               kernels::Divisor{lines},
                               source.count(),
                               given.stride(source.along),
                               given.stride(-3 - source.along),
                               rank == 3 ? given.stride(0) : 0};
    recipe.step(offer_kernel("thirds", kernels::thirds_launcher(), work, planner).plan,
                {.a = held, .out = copy});
  } else {
    copy = recipe.stage(held, shape, order);
  }
  if (rank == 3) shape[0] = given.size(0);
  source.matrices = copy.repeated_to(shape);
  return source;
}

/// Why the kernel cannot run the problem, or else nothing.
std::string obstacle(const Problem& problem, const Planner& planner) {
  if (!CudaBackend::of(planner).kernel_target().has_wgmma) return "the card is no Hopper";
  if (!hopper_feed(problem)) return "it takes no such dtype or precision";
  if (problem.out.rank() > 3) return "the batch has no single stride";
  if (integer_sums_may_overflow(problem)) return "its sums have 32 bits";
  constexpr std::int64_t most = 1 << 28;
  const Operand& out = problem.out;
  const std::int64_t most_tiles = count_of(part_of(out.shape, 0, out.rank() - 2)) *
                                  divide_up<std::int64_t>(out.size(-2), 64) *
                                  divide_up<std::int64_t>(out.size(-1), 64);
  return std::max({std::ranges::max(out.shape), problem.a.size(-1), most_tiles}) > most
             ? "it counts in 32 bits"
             : "";
}

}  // namespace

Offer hopper_matmul(const Problem& problem, const Planner& planner) {
  if (std::string reason = obstacle(problem, planner); !reason.empty()) {
    return refusal(std::move(reason));
  }
  const std::vector<HopperTiling> tilings = hopper_tilings(problem, planner.backend().traits());
  const auto tiling = planner.variant().empty()
                          ? tilings.begin()
                          : std::ranges::find(tilings, planner.variant(), &HopperTiling::name);
  if (tiling == tilings.end()) return refusal("there is no such tiling");
  const auto launcher =
      hopper::matmul_launcher(hopper_feed(problem).value_or(Feed::halves), tiling->columns);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");

  Recipe recipe{problem, planner};
  Refs operands = recipe.operands();
  std::string copied;
  const auto source_of = [&](Slot slot) {
    if (const auto lines = hopper_lines(problem, slot); lines && tiling->reads(lines)) {
      return Source{slot, operands[slot], lines->along, 1, lines->is_ragged};
    }
    copied += slot == Slot::a ? ",a" : ",b";
    const Source source = staged(recipe, slot, planner);
    operands[slot] = source.matrices;
    return source;
  };
  const Source a = source_of(Slot::a);
  const Source b = source_of(Slot::b);
  const Offer kernel =
      offer<HopperMatmul>(launcher, CudaBackend::of(planner).kernel_target(), problem, *tiling,
                          tiling->is_turned ? b : a, tiling->is_turned ? a : b);
  if (copied.empty()) return kernel;
  recipe.step(kernel.plan, operands, problem.formula);
  const std::string name = a.planes > 1 ? "thirds" : "align[" + copied.substr(1) + "]";
  return or_tiled(recipe.finish(name + "(" + kernel.plan->name() + ")"), problem, planner);
}

std::vector<std::string> hopper_variants(const Problem& problem, const Planner& planner) {
  if (!obstacle(problem, planner).empty()) return {};
  const std::vector<HopperTiling> tilings = hopper_tilings(problem, planner.backend().traits());
  std::vector<std::string> names(tilings.size() - 1);
  std::transform(tilings.begin() + 1, tilings.end(), names.begin(),
                 std::mem_fn(&HopperTiling::name));
  return names;
}

}  // namespace gemmet::detail::cuda
