// gemmet's own GEMM, after Goto and van de Geijn. A block of B is packed to stay in L2. Strips of A
// pass it, each packed just before its use or read in place. A strip's accumulators take the
// epilogue as soon as its last block of k is done.

#include <fmt/core.h>

#include <utility>

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/gemm/blocking.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gemm/gemm_output.hpp"
#include "backends/cpu/gemm/kernels/flushing.hpp"
#include "backends/cpu/gemm/kernels/shuffles.hpp"
#include "backends/cpu/gemm/packer.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

struct PackedWay {
  /// Such as "avx2_a": the microkernel, and the operand that gives it rows.
  std::string name() const { return fmt::format("{}_{}", kernel->name, is_transposed ? 'b' : 'a'); }

  const Microkernel* kernel;
  bool is_transposed;
};

std::vector<PackedWay> packed_ways(const MatmulProblem& problem) {
  std::vector<PackedWay> ways;
  for (const Microkernel* kernel : microkernels_for(problem.a.dtype)) {
    for (const bool is_transposed : {false, true}) {
      // Complex accumulators are not transposed on their way to out.
      if (!is_complex(problem.a.dtype) || has_row_major_c(problem, {problem, is_transposed})) {
        ways.push_back({kernel, is_transposed});
      }
    }
  }
  return ways;
}

/// The parts of one worker's workspace, as offsets in bytes.
struct WorkerLayout {
  WorkerLayout(const Blocking& blocking, const Microkernel& kernel, const Packer& pack_a,
               const Packer& pack_b, std::int64_t c_rows) {
    const std::int64_t line_bytes = pack_a.padded_bytes(blocking.k);
    a_stride = in_odd_lines(line_bytes);
    panel_bytes = line_bytes * kernel.columns * panel_rows_of(kernel.element);
    panel_stride = in_odd_lines(panel_bytes + (kernel.unflushing != nullptr ? cache_line : 0));
    c_stride = in_odd_lines(blocking.n * word_bytes_of(kernel.element));
    a = divide_up(blocking.n, kernel.columns) * panel_stride;
    c = a + (blocking.pack_m * a_stride);
    scratch = c + (round_up(c_rows, square_side) * c_stride);
    end = scratch + std::max(pack_a.scratch_bytes(blocking.pack_m, blocking.k),
                             pack_b.scratch_bytes(blocking.n, blocking.k));
  }

  std::int64_t a_stride;
  /// For a kernel that flushes subnormals, a panel's least exponent follows these.
  std::int64_t panel_bytes;
  std::int64_t panel_stride;
  std::int64_t c_stride;
  /// B comes first.
  std::int64_t a;
  std::int64_t c;
  std::int64_t scratch;
  std::int64_t end;
};

/// All that a packed GEMM decides before it runs.
struct PackedGemm {
  PackedGemm(const MatmulProblem& problem, const Microkernel& own_kernel, bool is_transposed)
      : kernel(own_kernel),
        form(problem, is_transposed),
        blocking(choose_blocking(problem, form, kernel)),
        pack_a(form.a, kernel.element),
        pack_b(form.b, kernel.element),
        output(problem, form, accumulator_for(kernel.element)),
        c_rows(std::min(blocking.m, blocking.k == form.k ? blocking.store_m : blocking.m)),
        layout(blocking, kernel, pack_a, pack_b, output.holds_accumulators() ? 0 : c_rows),
        tasks_m(divide_up(form.m, blocking.task_m)),
        tasks_n(divide_up(form.n, blocking.task_n)),
        blocks_m(divide_up(blocking.task_m, blocking.m)),
        blocks_n(divide_up(blocking.task_n, blocking.n)) {}

  bool reads_in_place(const std::byte* a) const {
    if (!pack_a.has_packed_lines()) return false;
    if (kernel.needs != InstructionSet::amx || blocking.n <= 2 * kernel.columns) return true;
    const std::int64_t stride = form.a.line_stride * form.a.element_bytes;
    // Rows whole pages apart all fall in one set of L1, which many panels make worth a copy.
    if (stride % 4096 == 0 && blocking.n >= 8 * kernel.columns) return false;
    // AMX loads a row that straddles two cache lines at half the speed, once for each panel.
    return reinterpret_cast<std::uintptr_t>(a) % cache_line == 0 && stride % cache_line == 0;
  }

  void pack_panels(const InputBlock& block, std::byte* to, std::byte* scratch) const {
    pack_b.pack_panels(block, to, kernel.columns, layout.panel_stride, scratch);
    if (kernel.offsets_b) {
      offset_bytes(to, divide_up(block.lines, kernel.columns) * layout.panel_stride);
    }
    if (kernel.unflushing == nullptr) return;
    for (std::int64_t left = block.lines; left > 0; left -= kernel.columns) {
      *reinterpret_cast<LeastExponent*>(to + layout.panel_bytes) =
          least_exponent(to, 2 * std::min(left, kernel.columns),
                         divide_up<std::int64_t>(block.k, 2), 4 * kernel.columns);
      to += layout.panel_stride;
    }
  }

  LeastExponent least_exponent_of(const std::byte* panels, std::int64_t columns) const {
    LeastExponent least = exponent_of_none;
    for (; columns > 0; columns -= kernel.columns, panels += layout.panel_stride) {
      least = std::min(least, *reinterpret_cast<const LeastExponent*>(panels + layout.panel_bytes));
    }
    return least;
  }

  /// A prepared B has all its panels for the first block of k, then all for the next.
  std::int64_t prepared_offset(std::int64_t column, std::int64_t k) const {
    return ((k / blocking.k * divide_up(form.n, kernel.columns)) + (column / kernel.columns)) *
           layout.panel_stride;
  }

  const Microkernel& kernel;
  GemmForm form;
  Blocking blocking;
  Packer pack_a;
  Packer pack_b;
  GemmOutput output;
  /// The rows of accumulators that are alive at once.
  std::int64_t c_rows;
  WorkerLayout layout;
  std::int64_t tasks_m;
  std::int64_t tasks_n;
  /// The blocks of C in a task.
  std::int64_t blocks_m;
  std::int64_t blocks_n;
};

/// One thread's work on blocks of C.
class PackedWorker {
 public:
  PackedWorker(const PackedGemm& gemm, const MatmulArguments& arguments, const std::byte* prepared,
               std::byte* workspace)
      : gemm_(gemm),
        form_(gemm.form),
        blocking_(gemm.blocking),
        data_(arguments.data),
        params_(arguments),
        prepared_(prepared),
        workspace_(workspace) {}

  /// Blocks are numbered by matrix, then by task, and then within the task.
  void run(std::int64_t block) {
    const auto next_digit = [&block](std::int64_t base) {
      // The divisions would show in a batch of small matrices.
      return base == 1 ? 0 : std::exchange(block, block / base) % base;
    };
    std::int64_t column = next_digit(gemm_.blocks_n) * blocking_.n;
    std::int64_t row = next_digit(gemm_.blocks_m) * blocking_.m;
    const std::int64_t first_column = next_digit(gemm_.tasks_n) * blocking_.task_n;
    const std::int64_t first_row = next_digit(gemm_.tasks_m) * blocking_.task_m;
    row += first_row;
    column += first_column;
    const std::int64_t end_row =
        std::min({form_.m, first_row + blocking_.task_m, row + blocking_.m});
    end_column_ = std::min(form_.n, first_column + blocking_.task_n);
    if (row >= end_row || column >= end_column_) return;
    const Dims index = index_at(block, form_.batch);
    origin_ = gemm_.output.origin_of(index);
    a_ = form_.a.matrix(form_.a_of(data_), index);
    b_ = form_.b.matrix(form_.b_of(data_), index);
    may_hold_subnormals_ = false;
    for (std::int64_t k = 0; k < form_.k; k += blocking_.k) multiply_block(row, end_row, column, k);
  }

 private:
  InputBlock block_of_b(std::int64_t column, std::int64_t k) const {
    return {prepared_ != nullptr ? prepared_ + gemm_.prepared_offset(column, k)
                                 : form_.b.at(b_, column, k),
            std::min(blocking_.n, end_column_ - column), std::min(blocking_.k, form_.k - k)};
  }

  Prefetcher prefetcher_of_b_after(std::int64_t column, std::int64_t k) const {
    const bool is_last = k + blocking_.k >= form_.k;
    if (is_last && column + blocking_.n >= end_column_) return {};
    const InputBlock next =
        is_last ? block_of_b(column + blocking_.n, 0) : block_of_b(column, k + blocking_.k);
    if (prepared_ == nullptr) return gemm_.pack_b.prefetcher(next);
    const std::int64_t stride = gemm_.layout.panel_stride;
    return {next.first, stride, stride, divide_up(next.lines, gemm_.kernel.columns)};
  }

  /// The rows from `row` to `end` by one block of B.
  void multiply_block(std::int64_t row, std::int64_t end, std::int64_t column, std::int64_t k) {
    const Microkernel& kernel = gemm_.kernel;
    const WorkerLayout& layout = gemm_.layout;
    const InputBlock b = block_of_b(column, k);
    if (prepared_ == nullptr) gemm_.pack_panels(b, workspace_, workspace_ + layout.scratch);
    Prefetcher prefetcher = blocking_.streams_b ? prefetcher_of_b_after(column, k) : Prefetcher{};
    const std::int64_t group = group_of(kernel.element);
    Strip strip{};
    strip.columns = b.lines;
    strip.words = round_up(divide_up(b.k, group), kernel.word_multiple);
    strip.b = prepared_ != nullptr ? b.first : workspace_;
    strip.panel_stride = layout.panel_stride;
    strip.accumulates = k > 0;
    strip.prefetcher = &prefetcher;
    if (kernel.unflushing != nullptr) {
      // Subnormal accumulators are flushed too, as if B had one.
      least_of_b_ = may_hold_subnormals_ ? 0 : gemm_.least_exponent_of(strip.b, b.lines);
    }
    const bool stores = k + b.k == form_.k && gemm_.output.needs_store();
    const bool is_unpadded = gemm_.reads_in_place(a_) && strip.words * group == b.k;

    for (const std::int64_t first = row; row < end; row += blocking_.store_m) {
      Accumulators c{row,
                     column,
                     std::min(blocking_.store_m, end - row),
                     b.lines,
                     workspace_ + layout.c,
                     layout.c_stride};
      if (gemm_.output.holds_accumulators()) {
        gemm_.output.place_in_out(params_, origin_, c);
      } else if (blocking_.k < form_.k) {
        c.first += (row - first) * c.stride;
      }
      for (std::int64_t at = row; at < row + c.rows; at += blocking_.pack_m) {
        const InputBlock a{form_.a.at(a_, at, k), std::min(blocking_.pack_m, end - at), b.k};
        if (const std::int64_t next = at + a.lines; !blocking_.streams_b && next < end) {
          prefetcher = gemm_.pack_a.prefetcher(
              {form_.a.at(a_, next, k), std::min(blocking_.pack_m, end - next), b.k});
        }
        strip.c = c.first + ((at - row) * c.stride);
        strip.c_stride = c.stride;
        multiply_rows(strip, a, is_unpadded && a.lines % kernel.row_multiple == 0);
      }
      if (stores) gemm_.output.store(params_, origin_, c);
    }
  }

  void multiply_rows(Strip& strip, const InputBlock& a, bool in_place) {
    const WorkerLayout& layout = gemm_.layout;
    if (!in_place) {
      gemm_.pack_a.pack_rows(a, workspace_ + layout.a, layout.a_stride,
                             workspace_ + layout.scratch);
    }
    const std::byte* const rows = in_place ? a.first : workspace_ + layout.a;
    strip.a_stride = in_place ? form_.a.line_stride * form_.a.element_bytes : layout.a_stride;
    const Microkernel* kernel = &gemm_.kernel;
    if (kernel->unflushing != nullptr &&
        may_flush(least_exponent(rows, 2 * strip.words, a.lines, strip.a_stride), least_of_b_)) {
      kernel = kernel->unflushing;
      may_hold_subnormals_ = true;
    }
    std::byte* const c = strip.c;
    for (std::int64_t row = 0; row < a.lines; row += kernel->rows) {
      strip.rows = std::min(kernel->rows, a.lines - row);
      strip.a = rows + (row * strip.a_stride);
      strip.c = c + (row * strip.c_stride);
      kernel->multiply(strip);
    }
  }

  const PackedGemm& gemm_;
  const GemmForm& form_;
  const Blocking& blocking_;
  const MatmulOperands<std::byte*>& data_;
  EpilogueParams params_;
  /// Null unless B was prepared.
  const std::byte* prepared_;
  std::byte* workspace_;
  /// The current matrices, and the end of the current task.
  GemmOutput::Origin origin_;
  const std::byte* a_ = nullptr;
  const std::byte* b_ = nullptr;
  std::int64_t end_column_ = 0;
  /// For a kernel that flushes subnormals: of the current blocks of B and of C.
  LeastExponent least_of_b_ = exponent_of_none;
  bool may_hold_subnormals_ = false;
};

class PackedMatmul final : public PlanFor<MatmulProblem> {
 public:
  explicit PackedMatmul(const PackedGemm& gemm)
      : PlanFor("packed:" + PackedWay{&gemm.kernel, gemm.form.is_transposed}.name(),
                gemm.layout.end * gemm.blocking.workers),
        gemm_(gemm) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Blocking& blocking = gemm_.blocking;
    const std::byte* const prepared =
        has_prepared_b(*this, arguments) ? arguments.prepared : nullptr;
    // A block's sums are in one order whoever takes it, so a thread helps one that is held up.
    WorkStealing blocks{count_of(gemm_.form.batch) * gemm_.tasks_m * gemm_.tasks_n *
                            gemm_.blocks_m * gemm_.blocks_n,
                        blocking.workers};
    parallel_chunks(
        blocking.workers,
        [&](std::int64_t number) {
          if (gemm_.kernel.enter != nullptr) gemm_.kernel.enter();
          PackedWorker worker{gemm_, arguments, prepared,
                              arguments.workspace + (number * gemm_.layout.end)};
          blocks.work(number, [&](std::int64_t block) { worker.run(block); });
          if (gemm_.kernel.leave != nullptr) gemm_.kernel.leave();
        },
        length_of(blocking.cycles * static_cast<double>(blocking.workers)));
  }

  Preparation preparation(std::size_t operand) const override {
    const GemmForm& form = gemm_.form;
    const bool is_b = operand == form.position_of_b();
    // Widened weights take more bytes to read, which only many rows of A make up for.
    const bool is_widened =
        element_bytes_of(gemm_.kernel.element) * panel_rows_of(gemm_.kernel.element) >
        form.b.element_bytes;
    if (!is_b || count_of(form.batch) > 1 || (is_widened && gemm_.blocking.streams_b)) return {};
    const std::int64_t bytes = gemm_.prepared_offset(0, round_up(form.k, gemm_.blocking.k));
    return {.bytes = static_cast<std::size_t>(bytes), .reads_operand = false};
  }

  void prepare(Queue& /*queue*/, const Arguments& arguments) const override {
    if (!has_prepared_b(*this, arguments)) return;
    const GemmForm& form = gemm_.form;
    const Blocking& blocking = gemm_.blocking;
    std::vector<std::byte> scratch(gemm_.layout.end - gemm_.layout.scratch);
    for (std::int64_t k = 0; k < form.k; k += blocking.k) {
      for (std::int64_t column = 0; column < form.n; column += blocking.n) {
        gemm_.pack_panels({form.b.at(form.b_of(arguments.data), column, k),
                           std::min(blocking.n, form.n - column), std::min(blocking.k, form.k - k)},
                          arguments.prepared + gemm_.prepared_offset(column, k), scratch.data());
      }
    }
  }

 private:
  PackedGemm gemm_;
};

}  // namespace

std::vector<std::string> packed_variants(const MatmulProblem& problem, const Planner& /*planner*/) {
  std::vector<std::string> names;
  for (const PackedWay& way : packed_ways(problem)) names.push_back(way.name());
  return names;
}

Offer packed_matmul(const MatmulProblem& problem, const Planner& planner) {
  if (overflows_i32(problem)) return refusal("its sums may overflow i32");
  std::optional<PackedWay> best;
  double least = 0;
  for (const PackedWay& way : packed_ways(problem)) {
    if (!planner.variant().empty() && planner.variant() != way.name()) continue;
    const double cycles =
        choose_blocking(problem, {problem, way.is_transposed}, *way.kernel).cycles;
    // Near ties go to the earlier: the wider kernel, and the form in which b can be prepared.
    if (best && cycles > 0.97 * least) continue;
    best = way;
    least = cycles;
  }
  if (!best) return refusal("this processor has no such microkernel");
  return offer<PackedMatmul>(PackedGemm{problem, *best->kernel, best->is_transposed});
}

}  // namespace gemmet::detail::cpu
