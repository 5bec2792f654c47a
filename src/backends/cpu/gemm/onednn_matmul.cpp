// oneDNN's matmul. It is given no epilogue, as its activations lose NaN. Where there is one, oneDNN
// writes accumulators for as many rows as the caches hold, and gemmet takes them on from there.

#include "backends/common/errata.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gemm/gemm_output.hpp"
#include "backends/cpu/gemm/kernels/instruction_sets.hpp"
#include "core/integers.hpp"
#include "families/blas_form.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openmp.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace dnnl = vendor::onednn;

/// The variant in which oneDNN reads B where it lies, and has nothing to prepare.
constexpr std::string_view unpacked_variant = "plain";

/// One matrix of an operand, or its transpose, if oneDNN can address it.
std::optional<dnnl::Format> matrix_format(const Operand& operand, int row_dim, std::int64_t rows) {
  const auto order = matrix_order(operand);
  const std::int64_t lines = operand.size(order && order->contiguous == -1 ? -2 : -1);
  // Its kernels keep offsets in 32 bits.
  if (!order || order->leading > int32_limit / 4 / lines) return std::nullopt;
  return dnnl::Format{
      operand.dtype,
      {rows, operand.size(-3 - row_dim)},
      order->contiguous == row_dim ? Dims{1, order->leading} : Dims{order->leading, 1}};
}

void execute_on_team(const dnnl::Primitive& primitive, const dnnl::Buffers& buffers) {
  const TeamLock lock;
  const vendor::ThreadCountScope threads{thread_count()};
  primitive.execute(buffers);
}

/// The primitives, and where their buffers lie in the workspace.
struct OnednnGemm {
  dnnl::Primitive multiply;
  std::optional<dnnl::Primitive> reorder_b;
  /// The rows of C in one call, and the bytes between their accumulators: 0 if it writes out.
  std::int64_t rows;
  std::int64_t c_stride;

  static std::size_t aligned(std::size_t bytes) { return round_up<std::size_t>(bytes, 4096); }
  std::size_t b_bytes() const { return reorder_b ? aligned(multiply.weights().bytes()) : 0; }
  std::size_t c_bytes() const { return aligned(rows * c_stride); }
};

class OnednnMatmul final : public PlanFor<MatmulProblem> {
 public:
  OnednnMatmul(const MatmulProblem& problem, const GemmForm& form, DType accumulator,
               const OnednnGemm& gemm)
      : PlanFor("onednn", gemm.b_bytes() + gemm.c_bytes() + gemm.multiply.scratch_bytes()),
        form_(form),
        gemm_(gemm),
        output_(problem, form, accumulator),
        out_bytes_(bytes_of(problem.out.dtype)),
        b_bytes_(gemm.b_bytes()) {}

  std::size_t held_bytes() const override { return gemm_.multiply.held_bytes(); }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    for (std::int64_t matrix = 0; matrix < count_of(form_.batch); ++matrix) {
      const Dims index = index_at(matrix, form_.batch);
      const std::byte* b = form_.b.matrix(form_.b_of(arguments.data), index);
      if (has_prepared_b(*this, arguments)) {
        b = arguments.prepared;
      } else if (gemm_.reorder_b) {
        execute_on_team(*gemm_.reorder_b, {.source = b, .destination = arguments.workspace});
        b = arguments.workspace;
      }
      multiply(arguments, form_.a.matrix(form_.a_of(arguments.data), index), b,
               output_.origin_of(index));
    }
  }

  Preparation preparation(std::size_t operand) const override {
    if (operand != form_.position_of_b() || count_of(form_.batch) > 1 || b_bytes_ == 0) return {};
    return {.bytes = b_bytes_, .reads_operand = false};
  }

  void prepare(Queue& /*queue*/, const Arguments& arguments) const override {
    if (!has_prepared_b(*this, arguments)) return;
    execute_on_team(*gemm_.reorder_b,
                    {.source = form_.b_of(arguments.data), .destination = arguments.prepared});
  }

 private:
  void multiply(const Arguments& arguments, const std::byte* a, const std::byte* b,
                const GemmOutput::Origin& origin) const {
    std::byte* const c = arguments.workspace + b_bytes_;
    std::byte* const scratch = c + gemm_.c_bytes();
    if (gemm_.c_stride == 0) {
      return execute_on_team(
          gemm_.multiply, {a, b, nullptr, arguments.data.out + (origin.out * out_bytes_), scratch});
    }
    const EpilogueParams params{arguments};
    for (std::int64_t done = 0; done < form_.m; done += gemm_.rows) {
      // A primitive has one shape, so the last block starts a few rows early.
      const std::int64_t first = std::min(done, form_.m - gemm_.rows);
      execute_on_team(gemm_.multiply, {form_.a.at(a, first, 0), b, nullptr, c, scratch});
      parallel_for(first + gemm_.rows - done, form_.n, [&](std::int64_t begin, std::int64_t end) {
        std::byte* const sums = c + ((done + begin - first) * gemm_.c_stride);
        output_.store(params, origin,
                      {done + begin, 0, end - begin, form_.n, sums, gemm_.c_stride});
      });
    }
  }

  GemmForm form_;
  OnednnGemm gemm_;
  GemmOutput output_;
  std::int64_t out_bytes_;
  std::size_t b_bytes_;
};

}  // namespace

std::vector<std::string> onednn_matmul_variants(const MatmulProblem& /*problem*/,
                                                const Planner& /*planner*/) {
  return {std::string{unpacked_variant}};
}

Offer onednn_matmul(const MatmulProblem& problem, const Planner& planner) {
  const ForkGuard guard;
  const bool reorders = planner.variant().empty();
  if (!reorders && planner.variant() != unpacked_variant) {
    return refusal("there is no such variant");
  }
  if (overflows_i32(problem)) return refusal("its sums may overflow i32");
  // A scan of both inputs would cost more than its kernels gain on gemmet's.
  if (problem.a.dtype == DType::bf16) return refusal("its bf16 kernels flush subnormals to 0");
  const GemmForm form = row_major_form(problem);
  const DType accumulator = problem.a.dtype == DType::i8 ? DType::i32 : DType::f32;
  const std::int64_t row_bytes = round_up<std::int64_t>(4 * form.n, 64);
  const auto out_order = matrix_order(problem.out, form.column_dim());
  const bool writes_out =
      is_bare(problem) && out_order &&
      (problem.out.dtype == accumulator || problem.out.dtype == problem.a.dtype);
  // Each block of rows reads all of B, so it is never very short.
  const std::int64_t most_rows =
      std::max<std::int64_t>(thread_count() * l2_bytes() / row_bytes, 256);
  const std::int64_t rows = writes_out ? form.m : divide_up(form.m, divide_up(form.m, most_rows));

  const auto a = matrix_format(form.a_of(problem.named()), form.row_dim(), rows);
  const auto b = matrix_format(form.b_of(problem.named()), form.row_dim(), form.k);
  const std::int64_t leading = writes_out ? out_order->leading : row_bytes / 4;
  if (!a || !b || leading > int32_limit / 4 / rows) {
    return refusal("oneDNN does not take this layout");
  }
  const dnnl::Format c{
      writes_out ? problem.out.dtype : accumulator, {rows, form.n}, Dims{leading, 1}};

  // A primitive's blocking and scratch are for the thread count that it was made under.
  const vendor::ThreadCountScope threads{thread_count()};
  const auto is_barred = [&](std::string_view name) {
    return find_erratum(
               {.library = VendorLibrary::onednn, .version = dnnl::version(), .name = name},
               problem) != nullptr;
  };
  const dnnl::Format any{problem.b.dtype, {form.k, form.n}, std::nullopt};
  OnednnGemm gemm{dnnl::Primitive::matmul(*a, reorders ? any : *b, c, is_barred), std::nullopt,
                  rows, writes_out ? 0 : row_bytes};
  if (gemm.multiply.weights() != *b) {
    // Its older kernels have no layout of their own, and would only have B transposed.
    if (!gemm.multiply.name().starts_with("brg")) {
      gemm.multiply = dnnl::Primitive::matmul(*a, *b, c, is_barred);
    } else if (reorders) {
      gemm.reorder_b = dnnl::Primitive::reorder(*b, gemm.multiply.weights());
    }
  }
  return offer<OnednnMatmul>(problem, form, accumulator, gemm);
}

}  // namespace gemmet::detail::cpu
