#include "tune/oracle.hpp"

#include <cstring>
#include <random>

#include "core/dtypes.hpp"
#include "core/element_types.hpp"
#include "core/strides.hpp"
#include "tune/samples.hpp"

namespace gemmet::detail {
namespace {

/// A prime, which no stride shares a factor with.
constexpr std::int64_t period_elements = 65521;

void store(std::complex<double> value, DType dtype, std::byte* element) {
  with_any_type(dtype, [&]<class T>() {
    const T typed = converted_on_host<T>(value);
    std::memcpy(element, &typed, sizeof typed);
  });
}

/// `count` elements on the host, as a row or a column.
ConstView line_of(const std::byte* first, const Operand& operand, std::int64_t rows = 1,
                  std::int64_t columns = 1) {
  const Layout layout{operand.dtype, {rows, columns}};
  const ConstView view{Device::cpu(), first, layout.span_bytes(), layout};
  return operand.conjugate ? view.conj() : view;
}

double largest_integer(const Problem& problem, Slot slot, double addends) {
  if (slot == Slot::a || slot == Slot::b) return largest_exact_input(problem.a.dtype, addends);
  const bool is_scale = slot == Slot::c || slot == Slot::d;
  return is_scale ? 2 : largest_exact_term;
}

}  // namespace

reference::Value value_at(const std::byte* element, const Operand& operand) {
  return reference::read(line_of(element, operand), {0, 0});
}

Oracle::Oracle(const Problem& problem, Device device, Inputs inputs)
    : problem_(problem), device_(device) {
  const double terms =
      operation_count(problem) / 2 / static_cast<double>(count_of(problem.out.shape));
  // Repeating a call leaves out's values bounded.
  const bool is_integer = problem.a.dtype == DType::i8;
  if (problem.formula.alpha != ScalarUse::none && !is_integer) arguments_.alpha.value = 0.75;
  if (problem.formula.beta != ScalarUse::none) arguments_.beta.value = -0.5;
  std::minstd_rand generator{1};
  std::uniform_real_distribution<float> uniform{-1, 1};
  for (const Slot slot : all_slots) {
    const Operand& operand = problem[slot];
    if (!operand) continue;
    const Reach reach = reach_of(operand.shape, operand.strides);
    const std::int64_t size = bytes_of(operand.dtype);
    lowest_[slot] = reach.lowest;
    std::vector<std::byte>& period = periods_[slot];
    // All ones is a NaN, which spoils a result that reads out though beta is 0.
    period.assign(static_cast<std::size_t>(
                      std::min(period_elements, reach.highest - reach.lowest + 1) * size),
                  std::byte{0xff});
    if (slot == Slot::out && problem.formula.beta == ScalarUse::none) continue;
    const auto draw = [&, most = largest_integer(problem, slot, terms)] {
      const double fraction = uniform(generator);
      if (inputs == Inputs::fractions) return operand.dtype == DType::i8 ? 8 * fraction : fraction;
      // Never 0, so that every addend counts.
      return std::copysign(std::ceil(most * std::abs(fraction)), fraction);
    };
    for (std::int64_t at = 0; at < std::ssize(period); at += size) {
      store({draw(), draw()}, operand.dtype, period.data() + at);
    }
  }

  // Long sums get fewer samples, so that the reference takes a few hundredths of a second.
  const auto count = static_cast<std::int64_t>(std::clamp(1e6 / terms, 8.0, 256.0));
  for (const Dims& index : sample_indices(problem.out.shape, count)) {
    samples_.push_back({index, expect(index, nullptr)});
  }
  if (inputs == Inputs::small_integers && !is_complex(problem.a.dtype) && !is_integer) add_probes();
}

std::vector<Oracle::Term> Oracle::terms_of(const Dims& index) const {
  const Operand& a = problem_.a;
  const Operand& b = problem_.b;
  const int rank = index.size();
  std::vector<Term> terms;
  const auto add_run = [&](const Dims& in_a, const Dims& in_b, int a_dim, int b_dim) {
    const Term first{offset_of(in_a, a.strides), offset_of(in_b, b.strides)};
    for (std::int64_t step = 0; step < b.size(b_dim); ++step) {
      terms.push_back({first.a + (step * a.stride(a_dim)), first.b + (step * b.stride(b_dim))});
    }
  };
  Dims in_a = index;
  Dims in_b = index;
  if (problem_.is_product()) {
    in_a[rank - 1] = in_b[rank - 2] = 0;
    add_run(in_a, in_b, -1, -2);
    return terms;
  }
  in_a[1] = index[1] / (b.size(0) / problem_.window.groups) * b.size(1);
  const Dims window = part_of(b.shape, 2, rank);
  for (const Dims& tap : every_index(window)) {
    bool is_image = true;
    for (int dim = 2; dim < rank; ++dim) {
      const WindowAxis& axis = problem_.window.at(dim);
      in_a[dim] = (index[dim] * axis.stride) + (tap[dim - 2] * axis.dilation) - axis.before;
      is_image = is_image && in_a[dim] >= 0 && in_a[dim] < a.size(dim);
    }
    if (is_image) add_run(in_a, joined({index[1], 0}, tap), 1, 1);
  }
  return terms;
}

const std::byte* Oracle::element(Slot slot, std::int64_t offset) const {
  return periods_[slot].data() +
         ((offset - lowest_[slot]) % period_elements * bytes_of(problem_[slot].dtype));
}

reference::Expected Oracle::expect(const Dims& index, const Probe* probe) const {
  const std::vector<Term> terms = terms_of(index);
  const auto size = static_cast<std::size_t>(bytes_of(problem_.a.dtype));
  std::vector<std::byte> row(terms.size() * size);
  std::vector<std::byte> column(row.size());
  for (std::size_t at = 0; at < terms.size(); ++at) {
    const bool is_probed = probe != nullptr && terms[at].a == probe->offset;
    std::memcpy(&row[at * size], is_probed ? probe->value.data() : element(Slot::a, terms[at].a),
                size);
    std::memcpy(&column[at * size], element(Slot::b, terms[at].b), size);
  }
  const auto single = [&](Slot slot) {
    return line_of(element(slot, offset_of(index, problem_[slot].strides)), problem_[slot]);
  };
  MatmulOptions options{.alpha = arguments_.alpha.value,
                        .beta = arguments_.beta.value,
                        .activation = problem_.formula.activation,
                        .precision = problem_.precision};
  if (problem_.bias) options.bias = single(Slot::bias);
  if (problem_.residual) options.residual = single(Slot::residual);
  if (problem_.c) options.a_scale = single(Slot::c);
  if (problem_.d) options.b_scale = single(Slot::d);
  return reference::matmul_on(device_, line_of(row.data(), problem_.a, 1, std::ssize(terms)),
                              line_of(column.data(), problem_.b, std::ssize(terms), 1),
                              single(Slot::out), options, {0, 0});
}

void Oracle::add_probes() {
  for (const Sample& sample : samples_) {
    const std::vector<Term> terms = terms_of(sample.index);
    if (terms.empty()) continue;
    const double weight = value_at(element(Slot::b, terms.front().b), problem_.b).real();
    const double to_minus_infinity =
        std::copysign(std::numeric_limits<double>::infinity(), -weight);
    std::vector indices{sample.index};
    for (int dim = 0; dim < sample.index.size(); ++dim) {
      // Among the filters, the neighbour that must stay clean is in the next group.
      const bool steps_over_group = problem_.kind == Kind::conv && dim == 1;
      Dims next = sample.index;
      next[dim] += steps_over_group ? problem_.out.size(1) / problem_.window.groups : 1;
      if (next[dim] < problem_.out.size(dim)) indices.push_back(next);
    }
    for (const double value : {std::nan(""), to_minus_infinity}) {
      Probe probe{terms.front().a, {}, {}};
      store(value, problem_.a.dtype, probe.value.data());
      for (const Dims& index : indices) probe.samples.push_back({index, expect(index, &probe)});
      probes_.push_back(probe);
    }
    return;
  }
}

}  // namespace gemmet::detail
