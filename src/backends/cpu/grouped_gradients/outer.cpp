// A GEMM for each group, whose k is that group's rows. One thread sums each output, in order.

#include <cstring>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/gemm/packer.hpp"
#include "backends/cpu/grouped_gradients/arrays.hpp"
#include "backends/cpu/grouped_gradients/candidates.hpp"

namespace gemmet::detail::cpu {
namespace {

using grouped::List;
using grouped::Matrix;

/// The rows that are summed before they are added to the total, which keeps the error small.
constexpr std::int64_t block_rows = 128;

Matrix out_of(const GroupedOuterProblem& problem, std::byte* data, std::int64_t group) {
  return {problem.out, data + (group * problem.out.stride(0) * bytes_of(problem.out.dtype))};
}

template <class Real>
void sum_by_rows(const GroupedOuterProblem& problem, const GroupedOuterArguments& arguments) {
  const List ends{problem.ends, arguments.data.ends};
  const std::int64_t used = ends.checked_end(problem.b.size(0));
  const Matrix a{problem.a, arguments.data.a};
  const Matrix b{problem.b, arguments.data.b};
  const std::int64_t n = problem.out.size(2);
  const Dims tasks{problem.out.size(0), problem.out.size(1), divide_up(n, row_capacity)};
  const auto sum_piece = [&](const Dims& at) {
    const Matrix out = out_of(problem, arguments.data.out, at[0]);
    const std::int64_t column = at[2] * row_capacity;
    const std::int64_t count = std::min(row_capacity, n - column);
    std::array<Real, row_capacity> loaded{};
    std::array<double, row_capacity> sums;
    if (problem.accumulate) out.load(at[1], column, count, loaded.data());
    std::copy_n(loaded.data(), count, sums.data());
    for (std::int64_t row = ends.start_of(at[0]); row < ends[at[0]]; ++row) {
      Real factor = 1;
      a.load(row, at[1], 1, &factor);
      b.load(row, column, count, loaded.data());
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) sums[i] += double{factor} * loaded[i];
    }
    for (std::int64_t i = 0; i < count; ++i) loaded[i] = static_cast<Real>(sums[i]);
    out.store(at[1], column, count, loaded.data());
  };
  parallel_for(count_of(tasks), std::min(n, row_capacity) * (1 + (used / tasks[0])),
               [&](std::int64_t task, std::int64_t end) {
                 for (; task < end; ++task) sum_piece(index_at(task, tasks));
               });
}

/// A tile of out, and where a worker keeps it and its packed inputs.
struct Tiling {
  Tiling(const GroupedOuterProblem& problem, const Microkernel& its_kernel, std::int64_t side)
      : kernel(its_kernel),
        pack_a({problem.a, -1}, kernel.element),
        pack_b({problem.b, -1}, kernel.element),
        word(word_bytes_of(kernel.element)),
        height(evenly(problem.out.size(1), side, 24)),
        width(evenly(problem.out.size(2), 2 * side, kernel.columns)),
        a_stride(in_odd_lines(block_rows * word)),
        sums_stride(in_odd_lines(width * word)),
        packed_a(height * sums_stride),
        packed_b(packed_a + (height * a_stride)),
        packing(packed_b + (block_rows * width * word)),
        bytes(packing + std::max(pack_a.scratch_bytes(height, block_rows),
                                 pack_b.scratch_bytes(width, block_rows))) {}

  static std::int64_t evenly(std::int64_t size, std::int64_t most, std::int64_t unit) {
    return round_up(divide_up(size, divide_up(size, most)), unit);
  }

  const Microkernel& kernel;
  Packer pack_a;
  Packer pack_b;
  std::int64_t word;
  std::int64_t height;
  std::int64_t width;
  std::int64_t a_stride;
  std::int64_t sums_stride;
  /// Offsets. The sums come first.
  std::int64_t packed_a;
  std::int64_t packed_b;
  std::int64_t packing;
  std::int64_t bytes;
};

class OuterByTiles final : public PlanFor<GroupedOuterProblem> {
 public:
  OuterByTiles(const GroupedOuterProblem& problem, const Tiling& tiling, std::int64_t workers)
      : PlanFor("tiles", workers * tiling.bytes),
        problem_(problem),
        tiling_(tiling),
        workers_(workers),
        tiles_{problem.out.size(0), divide_up(problem.out.size(1), tiling.height),
               divide_up(problem.out.size(2), tiling.width)} {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const List ends{problem_.ends, arguments.data.ends};
    ends.checked_end(problem_.b.size(0));
    WorkStealing tasks{count_of(tiles_), workers_};
    parallel_chunks(workers_, [&](std::int64_t worker) {
      tasks.work(worker, [&](std::int64_t task) {
        sum_tile(arguments, ends, index_at(task, tiles_),
                 arguments.workspace + (worker * tiling_.bytes));
      });
    });
  }

 private:
  void sum_tile(const Arguments& arguments, const List& ends, const Dims& tile,
                std::byte* own) const {
    const Tiling& t = tiling_;
    const std::int64_t begin = ends.start_of(tile[0]);
    const std::int64_t end = ends[tile[0]];
    if (begin == end && problem_.accumulate) return;
    const Matrix a{problem_.a, arguments.data.a};
    const Matrix b{problem_.b, arguments.data.b};
    const Matrix out = out_of(problem_, arguments.data.out, tile[0]);
    const std::int64_t top = tile[1] * t.height;
    const std::int64_t left = tile[2] * t.width;
    const std::int64_t height = std::min(t.height, problem_.out.size(1) - top);
    const std::int64_t width = std::min(t.width, problem_.out.size(2) - left);
    if (begin == end) std::memset(own, 0, height * t.sums_stride);
    for (std::int64_t line = 0; line < height && problem_.accumulate; ++line) {
      out.load(top + line, left, width, own + (line * t.sums_stride));
    }
    const std::int64_t panel_bytes = block_rows * t.kernel.columns * t.word;
    Prefetcher none;
    for (std::int64_t row = begin; row < end; row += block_rows) {
      const std::int64_t depth = std::min(block_rows, end - row);
      t.pack_a.pack_rows({a.at(row, top), height, depth}, own + t.packed_a, t.a_stride,
                         own + t.packing);
      t.pack_b.pack_panels({b.at(row, left), width, depth}, own + t.packed_b, t.kernel.columns,
                           panel_bytes, own + t.packing);
      for (std::int64_t line = 0; line < height; line += t.kernel.rows) {
        t.kernel.multiply({std::min(t.kernel.rows, height - line), width, depth,
                           own + t.packed_a + (line * t.a_stride), t.a_stride, own + t.packed_b,
                           panel_bytes, own + (line * t.sums_stride), t.sums_stride,
                           problem_.accumulate || row > begin, &none});
      }
    }
    for (std::int64_t line = 0; line < height; ++line) {
      out.store(top + line, left, width, own + (line * t.sums_stride));
    }
  }

  GroupedOuterProblem problem_;
  Tiling tiling_;
  std::int64_t workers_;
  Dims tiles_;
};

}  // namespace

Offer grouped_outer_by_rows(const GroupedOuterProblem& problem, const Planner& /*planner*/) {
  const bool is_f64 = problem.b.dtype == DType::f64;
  return offer_function<GroupedOuterProblem>(
      "rows", std::bind_front(is_f64 ? sum_by_rows<double> : sum_by_rows<float>, problem));
}

Offer grouped_outer_by_tiles(const GroupedOuterProblem& problem, const Planner& /*planner*/) {
  const std::vector<const Microkernel*> kernels = microkernels_for(accumulator_of(problem.b.dtype));
  if (!problem.a || kernels.empty()) return refusal("there is no product for a microkernel");
  const double outputs = static_cast<double>(problem.out.size(1) * problem.out.size(2));
  const double work = outputs * static_cast<double>(problem.b.size(0) + (8 * problem.out.size(0)));
  const auto wanted = static_cast<std::int64_t>(std::clamp<double>(work / 3e5, 1, thread_count()));
  // The largest tiles that fit, and give every thread some.
  for (std::int64_t side = 240;; side /= 2) {
    const Tiling tiling{problem, *kernels.front(), side};
    const auto fitting = static_cast<std::int64_t>(
        std::min<std::size_t>(problem.workspace_limit / tiling.bytes, wanted));
    const double tiles = outputs * static_cast<double>(problem.out.size(0)) /
                         static_cast<double>(tiling.height * tiling.width);
    const bool shares =
        fitting == wanted && (wanted == 1 || tiles >= 3.0 * static_cast<double>(wanted));
    if (!shares && side > 30) continue;
    return fitting > 0 ? offer<OuterByTiles>(problem, tiling, fitting) : over_limit(tiling.bytes);
  }
}

}  // namespace gemmet::detail::cpu
