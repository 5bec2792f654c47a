// A few rows by a matrix, whose time is that of reading the matrix once.

#include <memory>
#include <numeric>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gemm/gemm_output.hpp"
#include "backends/cpu/gemm/kernels/gemv_kernels.hpp"
#include "backends/cpu/gemm/packer.hpp"
#include "core/compensated_sum.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t most_gemv_rows = 16;

GemmForm gemv_form(const MatmulProblem& problem) {
  return {problem, problem.out.size(-1) < problem.out.size(-2)};
}

template <class Sum>
void add_partial_sums(const std::byte* from, std::int64_t count, std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<Sum*>(to)[i] += reinterpret_cast<const Sum*>(from)[i];
  }
}

/// The total of an output's sums over chunks of k. For f32, f64 is cheaper than Kahan summation.
template <class Sum>
class Total {
 public:
  void add(Sum addend) { sum_ += addend; }
  Sum value() const { return static_cast<Sum>(sum_); }

 private:
  std::conditional_t<std::is_integral_v<Sum>, Sum, double> sum_ = 0;
};

template <>
class Total<double> : public CompensatedSum<double> {};

/// How the work is cut, and the parts of a worker's workspace.
struct GemvShare {
  GemvShare(const GemmForm& form, const Packer& pack_a, std::int64_t word_bytes) {
    const std::int64_t batch = count_of(form.batch);
    const std::int64_t row_bytes = form.n * form.b.element_bytes;
    constexpr double least_bytes_per_thread = 96 << 10;
    const std::int64_t lines = form.b.is_k_major() ? form.n : form.k;
    const std::int64_t line_bytes = form.b.is_k_major() ? form.k * form.b.element_bytes : row_bytes;
    const double bytes = static_cast<double>(batch * (form.m + 3)) / 4 *
                         static_cast<double>(lines) * static_cast<double>(line_bytes + cache_line);
    length = length_of(bytes / 8);
    workers = static_cast<std::int64_t>(
        std::clamp<double>(bytes / least_bytes_per_thread, 1, thread_count()));
    // Threads take whole stretches of memory: with short rows of an N-major B, those are along k.
    const bool has_few_columns =
        form.b.is_k_major() ? form.n < 8 * workers : row_bytes < 4096 * workers;
    splits_k = workers > 1 && batch == 1 && has_few_columns && form.k >= 64 * workers;
    k = splits_k ? round_up<std::int64_t>(divide_up(form.k, workers), 16) : form.k;
    // The accumulators of an N-major B are read and written for each few rows, so they fit L1.
    const std::int64_t most =
        form.b.is_k_major() ? 256 : std::max<std::int64_t>((16 << 10) / word_bytes / form.m, 1024);
    const std::int64_t parts = splits_k ? 1 : workers / std::gcd(workers, batch);
    const std::int64_t blocks = round_up(divide_up(form.n, most), parts);
    columns = round_up<std::int64_t>(divide_up(form.n, blocks), form.b.is_k_major() ? 4 : 64);
    blocks_n = divide_up(form.n, columns);
    workers = splits_k ? divide_up(form.k, k) : std::min(workers, batch * blocks_n);
    // A dot product has a running sum in each lane, and 8 lanes or more in f32.
    const std::int64_t most_chunk = most_running_addends * (form.b.is_k_major() ? 8 : 1);
    chunk = round_up<std::int64_t>(divide_up(k, divide_up(k, most_chunk)), 64);
    a_stride = pack_a.padded_bytes(chunk) + cache_line;
    c_stride = round_up((splits_k ? form.n : columns) * word_bytes, cache_line) + cache_line;
    c = form.m * a_stride;
    totals = c + (round_up(form.m, square_side) * c_stride);
    end = totals + (k > chunk ? round_up(form.m * columns * 2 * word_bytes, cache_line) : 0);
  }

  Length length;
  std::int64_t workers;
  /// Whether each worker takes a part of k (split-K), rather than some blocks of columns.
  bool splits_k;
  std::int64_t k;
  /// The part of k that a kernel sums at once (blocked summation).
  std::int64_t chunk;
  std::int64_t columns;
  std::int64_t blocks_n;
  std::int64_t a_stride;
  std::int64_t c_stride;
  /// A comes first.
  std::int64_t c;
  std::int64_t totals;
  std::int64_t end;
};

template <class Sum>
class CpuGemv final : public PlanFor<MatmulProblem> {
 public:
  CpuGemv(const MatmulProblem& problem, const GemmForm& form, const GemvKernels& kernels,
          const Packer& pack_a, const GemvShare& share)
      : PlanFor("gemv", share.end * share.workers),
        form_(form),
        pack_a_(pack_a),
        share_(share),
        output_(problem, form, accumulator_for(kernels.element)),
        multiply_(form.b.is_k_major() ? kernels.by_dot_products : kernels.by_axpys) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    parallel_chunks(
        share_.workers,
        [&](std::int64_t worker) {
          share_.splits_k ? run_part_of_k(arguments, worker) : run_columns(arguments, worker);
        },
        share_.length);
    if (share_.splits_k) add_parts_and_store(arguments);
  }

 private:
  static constexpr std::int64_t word = sizeof(Sum);

  /// A worker's part of one matrix of the batch, along k.
  struct Part {
    const std::byte* a;
    const std::byte* b;
    std::int64_t k;
    std::byte* workspace;
    /// Its first chunk, from B's first column.
    GemvBlock first;
  };

  Part begin_part(const Arguments& arguments, const Dims& index, std::int64_t worker,
                  std::int64_t k) const {
    Part part{form_.a.at(form_.a.matrix(form_.a_of(arguments.data), index), 0, k),
              form_.b.at(form_.b.matrix(form_.b_of(arguments.data), index), 0, k),
              std::min(share_.k, form_.k - k),
              arguments.workspace + (worker * share_.end),
              {}};
    // A single chunk of A is packed once for all columns.
    if (part.k <= share_.chunk) part.first = chunk_at(part, 0);
    return part;
  }

  /// Packs a chunk of A, unless that would only copy it.
  GemvBlock chunk_at(const Part& part, std::int64_t k) const {
    const std::int64_t b_stride = form_.b.is_k_major() ? form_.b.line_stride : form_.b.k_stride;
    GemvBlock block{form_.m,
                    0,
                    std::min(share_.chunk, part.k - k),
                    form_.a.at(part.a, 0, k),
                    form_.a.line_stride * form_.a.element_bytes,
                    form_.b.at(part.b, 0, k),
                    b_stride * form_.b.element_bytes,
                    nullptr,
                    share_.c_stride};
    // Rows that many columns pass over are worth aligning.
    if (form_.n <= 16 && pack_a_.has_packed_lines() && block.k * word % cache_line == 0) {
      return block;
    }
    for (std::int64_t row = 0; row < form_.m; ++row) {
      pack_a_.pack_line(block.a + (row * block.a_stride), block.k,
                        part.workspace + (row * share_.a_stride));
    }
    block.a = part.workspace;
    block.a_stride = share_.a_stride;
    return block;
  }

  /// Sums the part for one block of columns.
  Accumulators sum_columns(const Part& part, std::int64_t column) const {
    const std::int64_t columns = std::min(share_.columns, form_.n - column);
    std::byte* const c = part.workspace + share_.c + (share_.splits_k ? column * word : 0);
    const auto multiply = [&](GemvBlock block) {
      block.columns = columns;
      block.b = form_.b.at(block.b, column, 0);
      block.c = c;
      multiply_(block);
    };
    const Accumulators result{0, column, form_.m, columns, c, share_.c_stride};
    if (part.k <= share_.chunk) {
      multiply(part.first);
      return result;
    }
    auto* const totals = reinterpret_cast<Total<Sum>*>(part.workspace + share_.totals);
    const auto for_each_output = [&](const auto& visit) {
      for (std::int64_t row = 0; row < form_.m; ++row) {
        Sum* const sums = reinterpret_cast<Sum*>(c + (row * share_.c_stride));
        for (std::int64_t at = 0; at < columns; ++at) visit(totals[(row * columns) + at], sums[at]);
      }
    };
    std::uninitialized_value_construct_n(totals, form_.m * columns);
    for (std::int64_t k = 0; k < part.k; k += share_.chunk) {
      multiply(chunk_at(part, k));
      for_each_output([](Total<Sum>& total, Sum sum) { total.add(sum); });
    }
    for_each_output([](const Total<Sum>& total, Sum& sum) { sum = total.value(); });
    return result;
  }

  void run_columns(const Arguments& arguments, std::int64_t worker) const {
    const EpilogueParams params{arguments};
    const std::int64_t tasks = count_of(form_.batch) * share_.blocks_n;
    const std::int64_t end = tasks * (worker + 1) / share_.workers;
    for (std::int64_t task = tasks * worker / share_.workers; task < end;) {
      const Dims index = index_at(task / share_.blocks_n, form_.batch);
      const Part part = begin_part(arguments, index, worker, 0);
      const GemmOutput::Origin origin = output_.origin_of(index);
      for (std::int64_t column = task % share_.blocks_n * share_.columns;
           column < form_.n && task < end; column += share_.columns, ++task) {
        output_.store(params, origin, sum_columns(part, column));
      }
    }
  }

  void run_part_of_k(const Arguments& arguments, std::int64_t worker) const {
    const Part part = begin_part(arguments, index_at(0, form_.batch), worker, worker * share_.k);
    for (std::int64_t column = 0; column < form_.n; column += share_.columns) {
      sum_columns(part, column);
    }
  }

  /// The parts are added in a fixed order.
  void add_parts_and_store(const Arguments& arguments) const {
    const EpilogueParams params{arguments};
    constexpr std::int64_t unit = 16;
    const auto finish = [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t column = begin * unit;
      const std::int64_t count = std::min(end * unit, form_.n) - column;
      std::byte* const first = arguments.workspace + share_.c + (column * word);
      for (std::int64_t row = 0; row < form_.m; ++row) {
        std::byte* const sums = first + (row * share_.c_stride);
        for (std::int64_t part = 1; part < share_.workers; ++part) {
          add_partial_sums<Sum>(sums + (part * share_.end), count, sums);
        }
      }
      output_.store(params, {}, {0, column, form_.m, count, first, share_.c_stride});
    };
    // Other cores hold the parts, which makes them several times dearer than a pass over memory.
    parallel_for(divide_up(form_.n, unit), 4 * unit * form_.m * share_.workers, finish);
  }

  GemmForm form_;
  Packer pack_a_;
  GemvShare share_;
  GemmOutput output_;
  void (*multiply_)(const GemvBlock&);
};

}  // namespace

bool suits_gemv(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const GemmForm form = gemv_form(problem);
  const bool is_k_major = form.b.is_k_major();
  // Short lines are mostly their ends, which these kernels take slowly. But the other kernels'
  // running sums would drift.
  const bool is_long = form.k > most_running_addends;
  if (is_long && form.m == 1) return true;
  if (is_k_major ? form.k < 32 * form.m : form.n < 16 * form.m) return false;
  if (form.n < 4 && !is_long && openblas_supports(problem)) return false;
  // The packed GEMM overtakes them sooner where it reads the matrix in place too.
  const std::int64_t bytes = form.b.element_bytes;
  if (multiplies_narrow(form.b.dtype)) {
    return form.m <= (is_k_major ? (bytes == 1 ? 1 : 4) : (2 * bytes) + 1);
  }
  const std::vector<const Microkernel*> rivals = microkernels_for(form.b.dtype);
  if (!is_k_major || rivals.empty() || group_of(rivals.front()->element) > 1) return form.m <= 8;
  // Its tiles waste too much on padding until the rows fill a cache line of accumulators.
  return form.m * std::max<std::int64_t>(bytes, 4) < cache_line;
}

std::vector<std::string> gemv_variants(const MatmulProblem& problem, const Planner& /*planner*/) {
  std::vector<std::string> names;
  for (const GemvKernels& kernels : gemv_kernels_for(problem.a.dtype)) {
    names.emplace_back(kernels.name);
  }
  if (!names.empty()) names.erase(names.begin());
  return names;
}

Offer gemv(const MatmulProblem& problem, const Planner& planner) {
  const GemmForm form = gemv_form(problem);
  if (form.m > most_gemv_rows) return refusal("it has too many rows");
  if (overflows_i32(problem)) return refusal("its sums may overflow i32");
  if ((form.b.is_k_major() ? form.b.k_stride : form.b.line_stride) != 1) {
    return refusal("the matrix has no contiguous lines");
  }
  for (const GemvKernels& kernels : gemv_kernels_for(problem.a.dtype)) {
    if (!planner.variant().empty() && planner.variant() != kernels.name) continue;
    const Packer pack_a{form.a, kernels.element};
    const GemvShare share{form, pack_a, word_bytes_of(kernels.element)};
    switch (accumulator_for(kernels.element)) {
      case DType::f32: return offer<CpuGemv<float>>(problem, form, kernels, pack_a, share);
      case DType::f64: return offer<CpuGemv<double>>(problem, form, kernels, pack_a, share);
      default: return offer<CpuGemv<std::int32_t>>(problem, form, kernels, pack_a, share);
    }
  }
  return refusal("this processor has no such kernel");
}

}  // namespace gemmet::detail::cpu
