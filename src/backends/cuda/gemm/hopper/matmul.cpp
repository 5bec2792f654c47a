#include "backends/cuda/gemm/hopper/matmul.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/bf16x3.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gemm/hopper/keeping.hpp"
#include "backends/cuda/gemm/hopper/tiling.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace hopper = kernels::hopper;
using hopper::MmaKind;
using vendor::cuda::TiledArray;

/// An input as the kernel reads it: the caller's, or a copy. A row here is along its contiguous
/// dimension.
struct Source {
  Ref matrices;
  /// These two are -2 or -1.
  int k_dim;
  int contiguous;
  /// 3 for bf16x3, where each matrix is that many, one after another.
  std::int64_t planes = 1;
  bool is_unaligned = false;

  bool is_k_major() const { return contiguous == k_dim; }
  int outer() const { return -3 - contiguous; }
  /// Not counting broadcast repeats.
  std::int64_t batch() const {
    return matrices.rank() == 3 && matrices.stride(0) != 0 ? matrices.size(0) : 1;
  }

  TiledArray array(int box_rows) const {
    const std::int64_t size = bytes_of(matrices.dtype);
    const std::int64_t columns = matrices.size(contiguous);
    const std::int64_t rows = matrices.size(outer());
    const std::int64_t row_stride =
        rows > 1 ? matrices.stride(outer()) * size : round_up(columns * size, vector_bytes);
    std::int64_t batch_stride = batch() > 1 ? matrices.stride(0) * size : row_stride;
    if (planes > 1) batch_stride = rows * row_stride;
    const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
    return {static_cast<int>(size),
            {bits(columns), bits(rows), bits(batch() * planes)},
            {bits(row_stride), bits(batch_stride)},
            static_cast<std::uint32_t>(box_rows)};
  }
};

/// Makes the kernel's A or B at each run, since a tensor map holds the address.
class InputBinder {
 public:
  /// A tile spans `block_mn` of m or n, and `parts` blocks each load a part of it.
  InputBinder(const Source& source, int block_mn, int parts)
      : input_{.dtype = source.matrices.dtype,
               .is_k_major = source.is_k_major(),
               .is_batched = source.batch() > 1},
        whole_(source.array((source.is_k_major() ? block_mn : 64) / parts)),
        edge_(whole_) {
    if (source.is_unaligned) {
      unaligned_ = {nullptr, static_cast<std::int64_t>(whole_.strides[0]),
                    source.batch() > 1 ? static_cast<std::int64_t>(whole_.strides[1]) : 0,
                    static_cast<int>(whole_.sizes[0]) * whole_.element_bytes,
                    static_cast<int>(whole_.sizes[1])};
    }
    edge_.box_rows =
        static_cast<std::uint32_t>(source.is_k_major() ? whole_.sizes[1] % whole_.box_rows : 0);
  }

  hopper::Input at(std::byte* data) const {
    hopper::Input input = input_;
    if (unaligned_) {
      input.unaligned = *unaligned_;
      input.unaligned.data = data;
      return input;
    }
    input.map = tensor_map(whole_, data);
    if (edge_.box_rows > 0) input.edge_map = tensor_map(edge_, data);
    return input;
  }

 private:
  hopper::Input input_;
  TiledArray whole_;
  TiledArray edge_;
  std::optional<hopper::UnalignedInput> unaligned_;
};

/// A bias that is broadcast along one dimension is loaded as a vector.
hopper::ArrayName bias_array(const MatmulProblem& problem, const HopperTiling& tiling) {
  // A vector joins the scales' FMA, and comes before beta. One row's bias is always a vector.
  if (problem.batch_invariant && (is_scaled(problem) || problem.epilogue.beta != ScalarUse::none)) {
    return hopper::matrix_bias;
  }
  const Operand& bias = problem.bias;
  if (bias.stride(tiling.n_dim()) == 0) return hopper::row_bias;
  return bias.stride(tiling.m_dim()) == 0 ? hopper::column_bias : hopper::matrix_bias;
}

class HopperMatmul final : public PlanFor<MatmulProblem> {
 public:
  /// `a` and `b` are the problem's. `residual` is the kernel's name for the operand in that place.
  HopperMatmul(kernels::Launcher<hopper::Params> launcher, const kernels::Target& target,
               const MatmulProblem& problem, const HopperTiling& tiling, const Source& a,
               const Source& b, hopper::ArrayName residual)
      : PlanFor("hopper:" + tiling.name()),
        launcher_(launcher),
        target_(target),
        swap_ab_(tiling.swap_ab),
        bias_array_(bias_array(problem, tiling)),
        residual_array_(residual),
        a_(swap_ab_ ? b : a, tiling.block_m(), 1),
        b_(swap_ab_ ? a : b, tiling.block_n, tiling.cluster_m) {
    const Operand& out = problem.out;
    params_.activation = problem.epilogue.activation.kind();
    params_.activation_parameter = problem.epilogue.activation.parameter();
    params_.gelu = hopper::gelu_tail(params_.activation);
    params_.out_dtype = out.dtype;
    // An i32 out takes the accumulators' bits as they are.
    params_.is_invariant = problem.batch_invariant && out.dtype != DType::i32;
    params_.m = static_cast<int>(out.size(tiling.m_dim()));
    params_.n = static_cast<int>(out.size(tiling.n_dim()));
    // With the default group of 16 tiles along m, the tiles in flight cover about a square.
    params_.schedule =
        kernels::sm90::TileSchedule{{.batch = static_cast<int>(out.rank() == 3 ? out.size(0) : 1),
                                     .tiles_m = divide_up(params_.m, tiling.block_m()),
                                     .tiles_n = divide_up(params_.n, tiling.block_n),
                                     .k_blocks = static_cast<int>(hopper_k_blocks(problem)),
                                     .cluster_m = tiling.cluster_m,
                                     .splits = tiling.splits}};
    for_each_array(problem.named(), [&](hopper::ArrayName name, const Operand& operand) {
      params_.arrays[name] = {nullptr, operand.stride(tiling.m_dim()),
                              operand.stride(tiling.n_dim()),
                              operand.rank() == 3 ? operand.stride(0) : 0};
    });
    const auto boxes_of = [&](const Operand& output) {
      return Source{{output, {}}, tiling.n_dim(), tiling.n_dim()}.array(hopper::store_box_rows);
    };
    if (tiling.is_ping_pong && has_tma_stores(out, tiling.n_dim())) out_ = boxes_of(out);
    if (tiling.is_ping_pong && problem.residual) residual_ = boxes_of(problem.residual);
  }

  void run(Queue& queue, const Arguments& arguments) const override {
    hopper::Params params = params_;
    params.alpha = kernel_factor(arguments.alpha);
    params.beta = kernel_factor(arguments.beta);
    params.a = a_.at(swap_ab_ ? arguments.data.b : arguments.data.a);
    params.b = b_.at(swap_ab_ ? arguments.data.a : arguments.data.b);
    for_each_array(arguments.data, [&](hopper::ArrayName name, std::byte* data) {
      params.arrays[name].data = data;
    });
    if (out_) params.out_map = tensor_map(*out_, arguments.data.out);
    if (residual_) {
      (residual_array_ == hopper::residual ? params.residual_map : params.preactivation_map) =
          tensor_map(*residual_, arguments.data.residual);
    }
    // A vector would join alpha's FMA too.
    if (params.is_invariant && (params.alpha.address != nullptr || params.alpha.real != 1)) {
      std::swap(params.arrays[bias_array_], params.arrays[hopper::matrix_bias]);
    }
    vendor::cuda::check(launcher_(params, target_, CudaQueue::of(queue).native()),
                        "gemmet's Hopper kernel");
  }

 private:
  /// Pairs each operand of the epilogue, present or not, with the kernel's name for it.
  template <class T, class Visit>
  void for_each_array(const MatmulOperands<T>& operands, const Visit& visit) const {
    visit(hopper::out, operands.out);
    visit(residual_array_, operands.residual);
    visit(bias_array_, operands.bias);
    visit(hopper::row_scale, swap_ab_ ? operands.b_scale : operands.a_scale);
    visit(hopper::column_scale, swap_ab_ ? operands.a_scale : operands.b_scale);
  }

  hopper::Params params_;
  kernels::Launcher<hopper::Params> launcher_;
  kernels::Target target_;
  bool swap_ab_;
  hopper::ArrayName bias_array_;
  hopper::ArrayName residual_array_;
  InputBinder a_;
  InputBinder b_;
  /// For the ping-pong kernel, which moves them by TMA.
  std::optional<TiledArray> out_;
  std::optional<TiledArray> residual_;
};

/// TMA is fastest on rows that are multiples of 128 bytes, unless they are mostly padding.
std::int64_t row_multiple(std::int64_t columns, DType dtype) {
  return (columns * bytes_of(dtype) > hopper::block_k_bytes / 4 ? hopper::block_k_bytes
                                                                : vector_bytes) /
         bytes_of(dtype);
}

void bind_bf16x3(kernels::Bf16x3Params& params, const CopyArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
}

/// Copies an input to where TMA can read it, as bf16x3 if it is f32.
Source staged(RecipeBase& recipe, const Ref& given, int k_dim, const Planner& planner) {
  const int rank = given.rank();
  Source source{given, k_dim, k_dim};
  // The copy keeps the input's order, but 8-bit inputs must be K-major.
  const int mn_dim = source.outer();
  if (bytes_of(given.dtype) > 1 && given.size(mn_dim) > 1 &&
      (given.size(k_dim) == 1 || std::abs(given.stride(mn_dim)) < std::abs(given.stride(k_dim)))) {
    source.contiguous = mn_dim;
  }
  const bool is_bf16x3 = given.dtype == DType::f32;
  const DType dtype = is_bf16x3 ? DType::bf16 : given.dtype;
  Dims shape = given.shape;
  if (rank == 3) shape[0] = source.batch();
  const Ref distinct = given.with(shape, given.strides);
  const std::int64_t columns = given.size(source.contiguous);
  shape[rank + source.contiguous] = round_up(columns, row_multiple(columns, dtype));
  const Dims order = source.contiguous == -1 ? row_major_order(rank) : column_major_order(rank);

  Ref copy;
  if (is_bf16x3) {
    source.planes = 3;
    copy = recipe
               .scratch(dtype, {source.planes, count_of(shape)}, row_major_order(2),
                        given.place.operand)
               .with(shape, dense_strides(shape, order));
    const kernels::Bf16x3Params params{
        .columns = columns,
        .vectors = kernels::Divisor{shape[rank + source.contiguous] / per_vector(dtype)},
        .rows = kernels::Divisor{given.size(source.outer())},
        .batch = source.batch(),
        .column_stride = given.stride(source.contiguous),
        .row_stride = given.stride(source.outer()),
        .batch_stride = rank == 3 ? given.stride(0) : 0};
    recipe.step<CopyProblem>(offer_kernel<CopyProblem>("thirds", kernels::bf16x3_launcher(), params,
                                                       bind_bf16x3, planner)
                                 .plan,
                             {.x = distinct, .out = copy});
  } else {
    copy = recipe.stage(distinct, shape, order);
  }
  if (rank == 3) shape[0] = given.size(0);
  source.matrices = copy.repeated_to(shape);
  return source;
}

/// Why the kernel cannot run the problem, or else nothing.
std::string obstacle(const MatmulProblem& problem, const Planner& planner) {
  if (!CudaBackend::of(planner).kernel_target().has_wgmma) return "the card is no Hopper";
  if (!hopper_mma_kind(problem)) return "it takes no such dtype or precision";
  if (problem.out.rank() > 3) return "the batch has no single stride";
  if (integer_sums_may_overflow(problem)) return "its sums have 32 bits";
  constexpr std::int64_t limit = 1 << 28;
  const Operand& out = problem.out;
  const std::int64_t max_tiles = count_of(part_of(out.shape, 0, out.rank() - 2)) *
                                 divide_up<std::int64_t>(out.size(-2), 64) *
                                 divide_up<std::int64_t>(out.size(-1), 64);
  return std::max({std::ranges::max(out.shape), problem.a.size(-1), max_tiles}) > limit
             ? "it counts in 32 bits"
             : "";
}

/// The kernel, after copies of the inputs that the tiling cannot read.
Offer offer_tiling(const MatmulProblem& problem, const HopperTiling& tiling,
                   hopper::ArrayName residual, const Planner& planner) {
  const MmaKind kind = hopper_mma_kind(problem).value_or(MmaKind::half);
  const hopper::PingPongKernel ping_pong{
      .block_n = tiling.block_n,
      .is_cooperative = tiling.is_cooperative,
      .has_residual = problem.residual && residual == hopper::residual,
      .is_skewed = !has_tma_stores(problem.out, tiling.n_dim())};
  const auto launcher = tiling.is_ping_pong ? hopper::ping_pong_launcher(ping_pong)
                                            : hopper::matmul_launcher(kind, tiling.block_n);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");

  Recipe recipe{problem, planner};
  Refs<MatmulProblem> operands = recipe.operands();
  std::string copied;
  const auto source_of = [&](const Ref& input, int k_dim) {
    if (const auto layout = hopper_layout(input, k_dim); layout && tiling.reads(layout)) {
      return Source{input, k_dim, layout->contiguous, 1, layout->is_unaligned};
    }
    copied += k_dim == -1 ? ",a" : ",b";
    return staged(recipe, input, k_dim, planner);
  };
  const Source a = source_of(operands.a, -1);
  const Source b = source_of(operands.b, -2);
  const Offer kernel = offer<HopperMatmul>(launcher, CudaBackend::of(planner).kernel_target(),
                                           problem, tiling, a, b, residual);
  if (copied.empty()) return kernel;
  operands.a = a.matrices;
  operands.b = b.matrices;
  recipe.step<MatmulProblem>(kernel.plan, operands, scalars_for(problem.epilogue));
  const std::string name = a.planes > 1 ? "thirds" : "align[" + copied.substr(1) + "]";
  return recipe.finish(name + "(" + kernel.plan->name() + ")");
}

}  // namespace

Offer hopper_matmul(const MatmulProblem& problem, const Planner& planner) {
  if (std::string reason = obstacle(problem, planner); !reason.empty()) {
    return refusal(std::move(reason));
  }
  const std::vector<HopperTiling> tilings = hopper_tilings(problem, planner.backend().traits());
  const auto tiling = planner.variant().empty()
                          ? tilings.begin()
                          : std::ranges::find(tilings, planner.variant(), &HopperTiling::name);
  if (tiling == tilings.end()) return refusal("there is no such tiling");
  return or_tiled(offer_tiling(problem, *tiling, hopper::residual, planner), problem, planner);
}

Offer offer_with_preactivation(const MatmulProblem& problem, const HopperTiling& tiling,
                               const Planner& planner) {
  if (std::string reason = obstacle(problem, planner); !reason.empty()) {
    return refusal(std::move(reason));
  }
  return offer_tiling(problem, tiling, hopper::preactivation, planner);
}

std::vector<std::string> hopper_variants(const MatmulProblem& problem, const Planner& planner) {
  if (!obstacle(problem, planner).empty()) return {};
  const std::vector<HopperTiling> tilings = hopper_tilings(problem, planner.backend().traits());
  std::vector<std::string> names(tilings.size() - 1);
  std::transform(tilings.begin() + 1, tilings.end(), names.begin(),
                 std::mem_fn(&HopperTiling::name));
  return names;
}

}  // namespace gemmet::detail::cuda
