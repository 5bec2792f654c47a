// A GEMM with one long side and two short ones, in f32 or f64. Packing would take longer than the
// arithmetic, so the long side is cut into a batch for the small kernels, which read in place.

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gemm/gemm_output.hpp"
#include "backends/cpu/gemm/kernels/small_kernels.hpp"
#include "core/compensated_sum.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t most_short_side = 32;
constexpr std::int64_t short_area = most_short_side * most_short_side;

/// `batch` counts elements.
MatrixStrides strides_of_a(const GemmInput& a, std::int64_t batch) {
  return {batch * a.element_bytes, a.line_stride * a.element_bytes, a.k_stride * a.element_bytes};
}

/// m is long.
template <class T>
class TallByRows final : public PlanFor<MatmulProblem> {
 public:
  TallByRows(const MatmulProblem& problem, const GemmForm& form, MultiplySmall multiply)
      : PlanFor("tall_skinny"),
        form_(form),
        multiply_(multiply),
        output_(problem, form, dtype_of<T>) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    alignas(64) std::array<T, short_area> b;
    for (std::int64_t k = 0; k < form_.k; ++k) {
      for (std::int64_t column = 0; column < form_.n; ++column) {
        b[(k * form_.n) + column] =
            *reinterpret_cast<const T*>(form_.b.at(form_.b_of(arguments.data), column, k));
      }
    }
    const EpilogueParams params{arguments};
    const std::int64_t cost = block_rows * (form_.k + 4) * divide_up<std::int64_t>(form_.n, 8);
    parallel_for(divide_up(form_.m, block_rows), cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t block = begin; block < end; ++block) {
        run_block(params, form_.a_of(arguments.data), b.data(), block * block_rows);
      }
    });
  }

 private:
  static constexpr std::int64_t tile_rows = 6;
  static constexpr std::int64_t block_rows = 16 * tile_rows;
  static constexpr std::int64_t word = sizeof(T);

  void run_block(const EpilogueParams& params, const std::byte* a, const T* b,
                 std::int64_t row) const {
    alignas(64) std::array<std::byte, block_rows * most_short_side * word> sums;
    Accumulators c{row,     0,           std::min(block_rows, form_.m - row),
                   form_.n, sums.data(), most_short_side * word};
    if (output_.holds_accumulators()) output_.place_in_out(params, {}, c);
    const auto multiply = [&](std::int64_t first, std::int64_t count, std::int64_t rows) {
      multiply_({count,
                 rows,
                 form_.n,
                 form_.k,
                 form_.a.at(a, row + first, 0),
                 strides_of_a(form_.a, rows * form_.a.line_stride),
                 reinterpret_cast<const std::byte*>(b),
                 {0, form_.n * word, word},
                 c.first + (first * c.stride),
                 {rows * c.stride, c.stride, word}});
    };
    const std::int64_t rest = c.rows % tile_rows;
    multiply(0, c.rows / tile_rows, tile_rows);
    if (rest > 0) multiply(c.rows - rest, 1, rest);
    if (output_.needs_store()) output_.store(params, {}, c);
  }

  GemmForm form_;
  MultiplySmall multiply_;
  GemmOutput output_;
};

/// k is long, and is split among the threads (split-K). Short chunks of it are added by Kahan
/// summation, and then the threads' parts in a fixed order. In a batch, threads take whole
/// matrices.
template <class T>
class TallByDepth final : public PlanFor<MatmulProblem> {
 public:
  TallByDepth(const MatmulProblem& problem, const GemmForm& form, MultiplySmall multiply)
      : PlanFor("tall_skinny", parts_for(form) * sizeof(Sums)),
        form_(form),
        parts_(parts_for(form)),
        multiply_(multiply),
        output_(problem, form, dtype_of<T>) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    Sums* const parts = reinterpret_cast<Sums*>(arguments.workspace);
    if (count_of(form_.batch) > 1) return run_batch(arguments, parts);
    const Dims index = index_at(0, form_.batch);
    parallel_chunks(parts_, [&](std::int64_t part) {
      sum_range(arguments, index, form_.k * part / parts_, form_.k * (part + 1) / parts_,
                parts[part]);
    });
    for (std::int64_t part = 1; part < parts_; ++part) {
      for (std::int64_t at = 0; at < form_.m * form_.n; ++at) parts[0][at] += parts[part][at];
    }
    output_.store(EpilogueParams{arguments}, {},
                  {0, 0, form_.m, form_.n, arguments.workspace, form_.n * word});
  }

 private:
  static constexpr std::int64_t word = sizeof(T);
  /// C, row-major, with room for what a transposing store reads past it.
  using Sums = std::array<T, short_area + (16 * most_short_side)>;

  static std::int64_t parts_for(const GemmForm& form) {
    const std::int64_t cycles = (form.m + 4) * divide_up<std::int64_t>(form.n, 16);
    const std::int64_t batch = count_of(form.batch);
    const std::int64_t most =
        batch > 1 ? std::min<std::int64_t>(batch, thread_count()) : thread_count();
    return std::clamp<std::int64_t>(batch * form.k / (8192 / cycles), 1, most);
  }

  void run_batch(const Arguments& arguments, Sums* parts) const {
    const EpilogueParams params{arguments};
    const std::int64_t count = count_of(form_.batch);
    parallel_chunks(parts_, [&](std::int64_t part) {
      auto* const sums = reinterpret_cast<std::byte*>(parts[part].data());
      for (std::int64_t at = count * part / parts_; at < count * (part + 1) / parts_; ++at) {
        const Dims index = index_at(at, form_.batch);
        sum_range(arguments, index, 0, form_.k, parts[part]);
        output_.store(params, output_.origin_of(index),
                      {0, 0, form_.m, form_.n, sums, form_.n * word});
      }
    });
  }

  void sum_range(const Arguments& arguments, const Dims& index, std::int64_t begin,
                 std::int64_t end, Sums& sums) const {
    // Each tile of C passes over a chunk, so the chunk fits L1.
    const std::int64_t chunk =
        std::min<std::int64_t>((24 << 10) / word / (form_.m + form_.n), most_running_addends);
    const std::int64_t count = form_.m * form_.n;
    const std::byte* const a = form_.a.matrix(form_.a_of(arguments.data), index);
    const std::byte* const b = form_.b.matrix(form_.b_of(arguments.data), index);
    std::array<CompensatedSum<T>, short_area> totals;
    for (std::int64_t k = begin; k < end; k += chunk) {
      multiply_({1,
                 form_.m,
                 form_.n,
                 std::min(chunk, end - k),
                 form_.a.at(a, 0, k),
                 strides_of_a(form_.a, 0),
                 form_.b.at(b, 0, k),
                 {0, form_.b.k_stride * word, word},
                 reinterpret_cast<std::byte*>(sums.data()),
                 {0, form_.n * word, word},
                 /*continues=*/k + chunk < end});
      for (std::int64_t at = 0; at < count; ++at) totals[at].add(sums[at]);
    }
    for (std::int64_t at = 0; at < count; ++at) sums[at] = totals[at].value();
  }

  GemmForm form_;
  std::int64_t parts_;
  MultiplySmall multiply_;
  GemmOutput output_;
};

template <class T>
Offer offer_tall(const MatmulProblem& problem, const GemmForm& form) {
  const MultiplySmall multiply = small_kernel_for(dtype_of<T>, form.n);
  if (multiply == nullptr) return refusal("this processor has no such kernel");
  return form.k > most_short_side ? offer<TallByDepth<T>>(problem, form, multiply)
                                  : offer<TallByRows<T>>(problem, form, multiply);
}

}  // namespace

bool suits_tall_skinny(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const auto [m, n] = std::minmax({problem.out.size(-2), problem.out.size(-1)});
  // In a batch, the other kernels are ahead unless their vectors would be partly empty.
  if (problem.out.rank() > 2) return n > 1 && n < 16 && problem.a.size(-1) > most_running_addends;
  if (n <= most_short_side) return n > 1 && problem.a.size(-1) > most_short_side;
  // The long side of out has to be that of its rows, or its vectors would be nearly empty.
  return m > 1 && has_row_major_c(problem, {problem, problem.out.size(-1) == n});
}

Offer tall_skinny(const MatmulProblem& problem, const Planner& /*planner*/) {
  const DType dtype = problem.a.dtype;
  if (dtype != DType::f32 && dtype != DType::f64) return refusal("it is not of f32 or f64");
  if (problem.out.rank() > 2 && problem.a.size(-1) <= most_short_side) {
    return refusal("it is a batch with a short k");
  }
  // The wider B fills more of the vectors.
  const bool is_taller = problem.out.size(-2) > problem.out.size(-1);
  for (const bool is_transposed : {is_taller, !is_taller}) {
    const GemmForm form{problem, is_transposed};
    const bool has_long_k = form.k > most_short_side;
    if (form.n > most_short_side ||
        (has_long_k && (form.m > most_short_side || form.b.line_stride != 1))) {
      continue;
    }
    return dtype == DType::f32 ? offer_tall<float>(problem, form)
                               : offer_tall<double>(problem, form);
  }
  return refusal("it has two long sides, or no input with contiguous short ones");
}

}  // namespace gemmet::detail::cpu
