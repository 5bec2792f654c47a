// Softmax and the row norms. A row that fits the buffer is read once, and a longer one thrice.

#include <cmath>
#include <limits>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t piece_capacity = 4096;
constexpr int lane_count = 32;

struct Work {
  Problem problem;
  /// The sizes that count rows, and those that count a row's lines along the last dimension.
  Dims rows;
  Dims lines;
  PerSlot<Widen> read;
  PerSlot<Narrow> write;
};

/// One row, in pieces of its lines.
template <class Real>
class RowView {
 public:
  using Offsets = PerSlot<std::int64_t>;

  RowView(const Work& work, const Arguments& arguments, const Dims& index)
      : work_(work), data_(arguments.data) {
    const Problem& problem = work.problem;
    for (const Slot slot : all_slots) {
      if (problem[slot]) start_[slot] = offset_of(index, problem[slot].strides);
    }
  }

  const Offsets& start() const { return start_; }
  std::byte* at(Slot slot, const Offsets& offsets) const {
    return data_[slot] + (offsets[slot] * bytes_of(work_.problem[slot].dtype));
  }
  /// 0 unless the row is contiguous in x and in out.
  std::int64_t contiguous_element_bytes() const {
    const Problem& problem = work_.problem;
    return problem.a.stride(-1) == 1 && problem.out.stride(-1) == 1 ? bytes_of(problem.a.dtype) : 0;
  }
  void read(Slot slot, const Offsets& offsets, std::int64_t count, Real* values) const {
    work_.read[slot](at(slot, offsets), work_.problem[slot].stride(-1), count,
                     reinterpret_cast<std::byte*>(values));
  }
  void write(Slot slot, const Offsets& offsets, std::int64_t count, const Real* values) const {
    work_.write[slot](reinterpret_cast<const std::byte*>(values), count, at(slot, offsets),
                      work_.problem[slot].stride(-1));
  }

  /// Where the piece that starts `along` into a line lies.
  Offsets piece(std::int64_t line, std::int64_t along) const {
    Offsets offsets = start_;
    if (line == 0 && along == 0) return offsets;
    const Dims index = joined(index_at(line, work_.lines), {along});
    for (const Slot slot : {Slot::a, Slot::b, Slot::bias, Slot::out}) {
      const Operand& operand = work_.problem[slot];
      if (operand) offsets[slot] += offset_of(index, operand.strides, work_.rows.size());
    }
    return offsets;
  }

  std::int64_t unmasked() const {
    const Problem& problem = work_.problem;
    const std::int64_t size = problem.out.size(-1);
    std::int64_t given = size;
    if (problem.c) {
      const std::byte* const length = at(Slot::c, start_);
      given = problem.c.dtype == DType::i32 ? *reinterpret_cast<const std::int32_t*>(length)
                                            : *reinterpret_cast<const std::int64_t*>(length);
    }
    return unmasked_length(size, given, problem.rows.causal, start_.d, problem.rows.queries);
  }

 private:
  const Work& work_;
  const PerSlot<std::byte*>& data_;
  Offsets start_;
};

enum class Pass : std::uint8_t { survey, tally };

/// Softmax in f32 rounds a piece up to whole vectors, which cost less than a few lone elements.
template <class Row, class Real>
GEMMET_INLINE std::int64_t padded(Real* values, std::int64_t count, Real padding) {
  if (Row::is_norm || sizeof(Real) != 4 || count % lane_count == 0) return count;
  std::fill_n(values + count, lane_count, padding);
  return round_up<std::int64_t>(count, lane_count);
}

/// Gathers a piece into `totals`, through lanes that the compiler may keep in vectors.
template <Pass Which, class Row, class Real>
GEMMET_INLINE void gather(const Row& row, const Real* values, std::int64_t count,
                          std::array<double, 2>& totals) {
  constexpr Real nothing = Which == Pass::survey ? -std::numeric_limits<Real>::infinity() : 0;
  std::array<Real, lane_count> first{};
  std::array<Real, lane_count> second;
  second.fill(nothing);
  for (std::int64_t done = 0; done < count; done += lane_count) {
    const auto lanes = static_cast<std::size_t>(std::min<std::int64_t>(lane_count, count - done));
#pragma omp simd
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      if constexpr (Which == Pass::survey) {
        row.survey(values[done + lane], first[lane], second[lane]);
      } else {
        Row::tally(values[done + lane], first[lane], second[lane]);
      }
    }
  }
#pragma GCC unroll 5
  for (std::size_t half = lane_count / 2; half > 0; half /= 2) {
    for (std::size_t lane = 0; lane < half; ++lane) {
      first[lane] += first[lane + half];
      second[lane] = Which == Pass::survey ? larger(second[lane], second[lane + half])
                                           : second[lane] + second[lane + half];
    }
  }
  totals[0] += first[0];
  totals[1] = Which == Pass::survey ? larger<double>(totals[1], second[0]) : totals[1] + second[0];
}

/// Meanwhile it asks for the memory that comes next, or else arithmetic and waiting would take
/// turns.
template <class Row, class Real>
GEMMET_INLINE void make_terms(const Row row, const RowView<Real>& view,
                              const PerSlot<std::int64_t>& offsets, Real* values,
                              std::int64_t count) {
  constexpr std::int64_t run = 64;
  const std::int64_t bytes = view.contiguous_element_bytes();
  const std::byte* const next = view.at(Slot::a, offsets) + (count * bytes);
  const std::byte* const out = view.at(Slot::out, offsets);
  const std::int64_t whole = padded<Row>(values, count, values[0]);
  for (std::int64_t begin = 0; begin < whole; begin += run) {
    const std::int64_t end = std::min(begin + run, whole);
    for (std::int64_t at = begin * bytes; at < end * bytes; at += 64) {
      __builtin_prefetch(next + at);
      __builtin_prefetch(out + at);
    }
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) values[i] = row.term(values[i]);
  }
}

template <class Row, class Real>
GEMMET_INLINE void write_results(const Row row, const Problem& problem, const RowView<Real>& view,
                                 const PerSlot<std::int64_t>& offsets, Real* terms,
                                 std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) terms[i] = row.result(terms[i]);
  alignas(64) std::array<Real, piece_capacity> given;
  if (problem.b) {
    view.read(Slot::b, offsets, count, given.data());
    for (std::int64_t i = 0; i < count; ++i) terms[i] *= given[i];
  }
  if (problem.bias) {
    view.read(Slot::bias, offsets, count, given.data());
    for (std::int64_t i = 0; i < count; ++i) terms[i] += given[i];
  }
  view.write(Slot::out, offsets, count, terms);
}

template <class Row, class Real>
GEMMET_INLINE void run_row(const Work* work, const Arguments* arguments, const Dims* index) {
  const Problem& problem = work->problem;
  const RowView<Real> view{*work, *arguments, *index};
  const std::int64_t size = problem.out.size(-1);
  const std::int64_t lines = count_of(work->lines);
  const std::int64_t length = Row::is_norm ? size : view.unmasked();
  const std::int64_t pieces = (length + piece_capacity - 1) / piece_capacity;
  const bool stays = lines * pieces == 1;
  alignas(64) std::array<Real, piece_capacity + lane_count> values;
  PerSlot<std::int64_t> offsets;
  const auto visit = [&](std::int64_t piece, bool reads) {
    const std::int64_t line = stays ? 0 : piece / pieces;
    const std::int64_t along = (piece - (line * pieces)) * piece_capacity;
    const std::int64_t count = std::min(piece_capacity, length - along);
    offsets = view.piece(line, along);
    if (reads) view.read(Slot::a, offsets, count, values.data());
    return count;
  };

  Real first = 0;
  if constexpr (Row::is_norm) view.read(Slot::a, view.start(), 1, &first);
  Row row{{static_cast<Real>(arguments->alpha.value.real()), static_cast<Real>(arguments->epsilon),
           static_cast<Real>(std::sqrt(arguments->epsilon)), 1 / static_cast<Real>(lines * size)},
          first};
  std::array<double, 2> totals{0, -std::numeric_limits<double>::infinity()};
  for (std::int64_t piece = 0; piece < lines * pieces; ++piece) {
    const std::int64_t count = visit(piece, true);
    gather<Pass::survey>(row, values.data(), padded<Row>(values.data(), count, values[0]), totals);
  }
  row.end_survey(static_cast<Real>(totals[0]), static_cast<Real>(totals[1]));
  totals = {};
  for (std::int64_t piece = 0; piece < lines * pieces; ++piece) {
    std::int64_t count = visit(piece, !stays);
    make_terms(row, view, offsets, values.data(), count);
    if constexpr (!Row::is_norm) count = padded<Row>(values.data(), count, Row::masked());
    gather<Pass::tally>(row, values.data(), count, totals);
  }
  row.end_tally(static_cast<Real>(totals[0]), static_cast<Real>(totals[1]));
  for (std::int64_t piece = 0; piece < lines * pieces; ++piece) {
    const std::int64_t count = visit(piece, !stays);
    if (!stays) make_terms(row, view, offsets, values.data(), count);
    write_results(row, problem, view, offsets, values.data(), count);
  }

  if constexpr (Row::is_norm) {
    const std::array statistics{row.mean(), row.inverse_deviation()};
    if (problem.c) view.write(Slot::c, view.start(), 1, statistics.data());
    if (problem.d) view.write(Slot::d, view.start(), 1, statistics.data() + 1);
  } else {
    std::fill_n(values.data(), std::min(piece_capacity, size - length), Row::masked());
    for (std::int64_t along = length; along < size; along += piece_capacity) {
      view.write(Slot::out, view.piece(0, along), std::min(piece_capacity, size - along),
                 values.data());
    }
  }
}

template <class Real>
auto row_runner(Kind kind) {
  switch (kind) {
    case Kind::softmax: return widest<run_row<SoftmaxRow<Real, false, false>, Real>>();
    case Kind::log_softmax: return widest<run_row<SoftmaxRow<Real, true, false>, Real>>();
    case Kind::layer_norm: return fastest<run_row<NormRow<Real, true>, Real>>();
    default: return fastest<run_row<NormRow<Real, false>, Real>>();
  }
}

class Rows final : public Plan {
 public:
  explicit Rows(const Problem& problem)
      : Plan("rows"),
        run_row_(problem.a.dtype == DType::f64 ? row_runner<double>(problem.kind)
                                               : row_runner<float>(problem.kind)) {
    const Dims& shape = problem.out.shape;
    const int outer = shape.size() - problem.rows.rank;
    work_ = {problem, part_of(shape, 0, outer), part_of(shape, outer, shape.size() - 1), {}, {}};
    for (const Slot slot : all_slots) {
      if (!problem[slot] || !is_floating(problem[slot].dtype)) continue;
      work_.read[slot] = widener(problem[slot]);
      work_.write[slot] = narrower(problem[slot]);
    }
  }

  void run(Queue& /*queue*/, const Arguments& given) const override {
    const Arguments arguments = Epilogue::resolve(given);
    const std::int64_t rows = count_of(work_.rows);
    const std::int64_t cost = 4 * count_of(work_.problem.out.shape) / rows;
    parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, work_.rows);
      for (std::int64_t row = begin; row < end; ++row, advance(index, work_.rows)) {
        run_row_(&work_, &arguments, &index);
      }
    });
  }

 private:
  void (*run_row_)(const Work*, const Arguments*, const Dims*);
  Work work_;
};

}  // namespace

Offer rows(const Problem& problem, const Planner& /*planner*/) { return offer<Rows>(problem); }

}  // namespace gemmet::detail::cpu
