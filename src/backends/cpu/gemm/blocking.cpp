#include "backends/cpu/gemm/blocking.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/common/thread_team.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A multiple of `unit`, near `most` or under it, that cuts `size` into nearly equal parts.
std::int64_t equal_part(std::int64_t size, std::int64_t most, std::int64_t unit) {
  most = std::max(unit, most / unit * unit);
  return std::min(size, round_up(divide_up(size, divide_up(size, most)), unit));
}

class Blocker {
 public:
  Blocker(const MatmulProblem& problem, const GemmForm& form, const Microkernel& kernel)
      : form_(form),
        kernel_(kernel),
        element_bytes_(element_bytes_of(kernel.element)),
        word_bytes_(word_bytes_of(kernel.element)),
        l2_bytes_(l2_bytes()),
        is_c_row_major_(has_row_major_c(problem, form)) {}

  /// The best that cuts each C into at most `parts`.
  Blocking for_parts(std::int64_t parts, std::int64_t threads) const {
    Blocking best = for_grid(1, parts, threads);
    for (std::int64_t parts_m = 2; parts_m <= parts; ++parts_m) {
      if (parts / (parts / parts_m) != parts_m) continue;
      const Blocking other = for_grid(parts_m, parts / parts_m, threads);
      if (other.cycles < best.cycles) best = other;
    }
    return best;
  }

 private:
  Blocking for_grid(std::int64_t parts_m, std::int64_t parts_n, std::int64_t threads) const {
    Blocking own{};
    own.task_m = std::min(form_.m, round_up(divide_up(form_.m, parts_m), kernel_.row_multiple));
    own.task_n = std::min(form_.n, round_up(divide_up(form_.n, parts_n), kernel_.columns));
    const std::int64_t tasks =
        count_of(form_.batch) * divide_up(form_.m, own.task_m) * divide_up(form_.n, own.task_n);
    own.workers = std::min(threads, tasks);
    fit_caches(own);
    own.cycles = static_cast<double>(divide_up(tasks, own.workers)) * task_cycles(own);
    return own;
  }

  void fit_caches(Blocking& own) const {
    const std::int64_t line_k = cache_line / element_bytes_;
    // Half of L2 is left to the A and the C that pass through it.
    const std::int64_t packed_bytes = element_bytes_ * panel_rows_of(kernel_.element);
    std::int64_t budget = l2_bytes_ / 2 / packed_bytes;
    std::int64_t most_k = kernel_.block_words * group_of(kernel_.element);
    own.streams_b = own.task_m < own.task_n && own.task_m <= 16 * kernel_.rows &&
                    own.task_n * form_.k > budget / 2;
    // Long rows of an N-major B suit the hardware's prefetchers, and a narrow B leaves room for
    // long rows of A.
    std::int64_t least_k = most_k;
    if (own.streams_b && !form_.b.is_k_major()) {
      // But AMX takes as long to load and store C as to multiply a short block, for every row of A.
      const std::int64_t for_rows =
          kernel_.needs == InstructionSet::amx ? own.task_m / 8 * line_k : 0;
      least_k = std::max({most_k / 8, 2 * line_k, std::min(for_rows, most_k)});
    }
    most_k = std::clamp(budget / 2 / round_up(own.task_n, kernel_.columns), least_k, 4 * most_k);
    if (own.streams_b) {
      budget /= 2;  // The next block is on its way into L2 too.
    } else {
      // A second block of k is not worth a pass over C.
      if (form_.k <= 2 * most_k) most_k = form_.k + line_k;
      // AVX2 takes B slowly enough for L3, and a wider block has A read fewer times.
      if (kernel_.needs == InstructionSet::avx2) budget = (2 << 20) / packed_bytes;
    }
    own.k = equal_part(form_.k, most_k, line_k);
    own.n = equal_part(own.task_n, budget / round_up(own.k, line_k), kernel_.columns);
    own.pack_m = form_.a.is_k_major() ? kernel_.rows : std::lcm(kernel_.rows, 16);
    own.store_m = is_c_row_major_ ? own.pack_m : 2 * row_granule;
    // With several blocks of k, these rows of C wait in the workspace.
    own.m =
        own.k == form_.k ? own.task_m : equal_part(own.task_m, 12 * row_granule, 2 * row_granule);
  }

  /// The cycles to fetch and pack an element, which is dearer if that transposes it.
  double packing_cycles(const GemmInput& input, bool is_transposed) const {
    return (static_cast<double>(input.element_bytes) / 16) +
           (static_cast<double>(element_bytes_) / (is_transposed ? 8 : 32));
  }

  double task_cycles(const Blocking& own) const {
    const auto real = [](std::int64_t value) { return static_cast<double>(value); };
    const double m = real(round_up(own.task_m, kernel_.row_multiple));
    const double n = real(round_up(own.task_n, kernel_.column_multiple));
    const double k = real(form_.k);
    // A part of a tile may have too few accumulator registers to hide their latency.
    const double registers = std::min(m, real(kernel_.rows)) * std::min(n, real(kernel_.columns)) /
                             real(kernel_.row_multiple * kernel_.column_multiple);
    const double least_registers = kernel_.needs == InstructionSet::amx ? 3 : 7;
    const double multiplying =
        m * n * k / kernel_.rate * std::max(1.0, least_registers / registers);
    // The kernel's prefetches hide much of the wait for A.
    const double packing_a = m * k * real(divide_up(own.task_n, own.n)) *
                             packing_cycles(form_.a, !form_.a.is_k_major()) /
                             (form_.a.is_k_major() ? 2 : 1);
    const double packing_b =
        n * k * real(divide_up(own.task_m, own.m)) * packing_cycles(form_.b, form_.b.is_k_major());
    // Only a B that streams is prefetched. Another's packing waits for what L2 does not hold, as
    // with a layer's weights under a hundred rows. This was not measured with AMX.
    const double far_bytes = (n * k * real(form_.b.element_bytes)) - real(l2_bytes_ / 2);
    const double waiting =
        own.streams_b || kernel_.needs == InstructionSet::amx ? 0 : std::max(far_bytes, 0.0) / 8;
    const double storing =
        (m * n * real(word_bytes_) / (is_c_row_major_ ? 32 : 4)) + (20 * (is_c_row_major_ ? m : n));
    // Where two threads share a row of out, each one's prefetchers take cache lines from the other.
    const bool shares_rows = is_c_row_major_ ? own.task_n < form_.n : own.task_m < form_.m;
    const double sharing = shares_rows ? 150 * (is_c_row_major_ ? m : n) : 0;
    return multiplying + packing_a + packing_b + waiting + storing + sharing;
  }

  const GemmForm& form_;
  const Microkernel& kernel_;
  std::int64_t element_bytes_;
  std::int64_t word_bytes_;
  std::int64_t l2_bytes_;
  bool is_c_row_major_;
};

}  // namespace

Blocking choose_blocking(const MatmulProblem& problem, const GemmForm& form,
                         const Microkernel& kernel) {
  const Blocker blocker{problem, form, kernel};
  const Blocking serial = blocker.for_parts(1, 1);
  constexpr double least_cycles_per_thread = 6000;
  const auto threads = static_cast<std::int64_t>(
      std::clamp<double>(serial.cycles / least_cycles_per_thread, 1, thread_count()));
  if (threads == 1) return serial;
  // Whole matrices for each thread, or else parts of them that come out even.
  const std::int64_t batch = count_of(form.batch);
  const Blocking whole = blocker.for_parts(1, threads);
  const Blocking cut = blocker.for_parts(threads / std::gcd(threads, batch), threads);
  return cut.cycles < whole.cycles ? cut : whole;
}

}  // namespace gemmet::detail::cpu
