#include "tune/host_operands.hpp"

#include <cstring>
#include <random>

#include "core/dtypes.hpp"
#include "core/element_types.hpp"
#include "core/strides.hpp"
#include "reference/sums.hpp"

namespace gemmet::detail {
namespace {

/// A prime, which no stride shares a factor with.
constexpr std::int64_t period_elements = 65521;

}  // namespace

ElementBytes encoded(std::complex<double> value, DType dtype) {
  ElementBytes bytes{};
  with_any_type(dtype, [&]<class T>() {
    const T typed = converted_on_host<T>(value);
    std::memcpy(bytes.data(), &typed, sizeof typed);
  });
  return bytes;
}

ConstView host_matrix(const std::byte* first, const Operand& like, std::int64_t rows,
                      std::int64_t columns) {
  const Layout layout{like.dtype, {rows, columns}};
  const ConstView view{Device::cpu(), first, layout.span_bytes(), layout};
  return like.conjugate ? view.conj() : view;
}

reference::Value decoded(const std::byte* element, const Operand& operand) {
  return reference::read(host_matrix(element, operand), {0, 0});
}

HostOperands::HostOperands(const Problem& problem, const Oracle& oracle, Distribution distribution)
    : problem_(problem),
      periods_(problem.operand_count()),
      lowest_(problem.operand_count()),
      is_poisoned_(problem.operand_count()) {
  std::minstd_rand generator{1};
  std::uniform_real_distribution<float> uniform{-1, 1};
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    const Operand& operand = problem.operand(position);
    if (!operand) continue;
    const Reach reach = reach_of(operand.shape, operand.strides);
    const std::int64_t count = std::min(period_elements, reach.highest - reach.lowest + 1);
    const std::int64_t size = bytes_of(operand.dtype);
    lowest_[position] = reach.lowest;
    std::vector<std::byte>& period = periods_[position];
    period = oracle.contents(position);
    if (!period.empty()) continue;
    period.assign(static_cast<std::size_t>(count * size), std::byte{0xff});
    is_poisoned_[position] =
        !problem.family().roles[position].is(Use::read) || oracle.ignores(position);
    if (is_poisoned_[position]) continue;
    const auto draw = [&] { return oracle.input(position, distribution, uniform(generator)); };
    for (auto element = period.begin(); element != period.end(); element += size) {
      std::copy_n(encoded({draw(), draw()}, operand.dtype).begin(), size, element);
    }
  }
}

const std::byte* HostOperands::element(std::size_t position, std::int64_t offset) const {
  if (probe_ != nullptr && probe_->position == position && probe_->offset == offset) {
    return probe_bytes_.data();
  }
  const std::int64_t size = bytes_of(problem_.operand(position).dtype);
  const std::vector<std::byte>& period = periods_[position];
  return period.data() + ((offset - lowest_[position]) * size % std::ssize(period));
}

void HostOperands::read(std::size_t position, std::int64_t offset, std::int64_t stride,
                        std::span<double> line) const {
  const DType dtype = problem_.operand(position).dtype;
  const std::vector<std::byte>& period = periods_[position];
  const std::int64_t count = std::ssize(period) / bytes_of(dtype);
  const bool is_probed = probe_ != nullptr && probe_->position == position;
  std::int64_t at = offset - lowest_[position];
  for (double& value : line) {
    // A division for each element would take most of the time.
    if (at < 0 || at >= count) at = (offset - lowest_[position]) % count;
    value = is_probed && probe_->offset == offset
                ? probe_->value
                : reference::element(dtype, period.data(), at, false).real();
    offset += stride;
    at += stride;
  }
}

std::optional<ConstView> HostOperands::view_at(std::size_t position, const Dims& index) const {
  const Operand& operand = problem_.operand(position);
  if (!operand) return std::nullopt;
  return host_matrix(element(position, offset_of(index, operand.strides)), operand);
}

void HostOperands::set_probe(const Probe* probe) {
  probe_ = probe;
  if (probe != nullptr) {
    probe_bytes_ = encoded(probe->value, problem_.operand(probe->position).dtype);
  }
}

}  // namespace gemmet::detail
