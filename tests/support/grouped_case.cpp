#include "support/grouped_case.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::test {
namespace {

constexpr double far_out_of_range = 1 << 30;

/// Sets one index of the first dimension to NaN, unless others share its memory.
void spoil_slice(Array* array, std::int64_t at) {
  if (array == nullptr || array->initial().strides()[0] == 0) return;
  const View slice = array->initial().slice(0, at, at + 1);
  Dims index = detail::filled(slice.rank(), 0);
  for (std::int64_t left = detail::count_of(slice.shape()); left > 0; --left) {
    write(slice, index, std::nan(""));
    detail::advance(index, slice.shape());
  }
}

}  // namespace

std::int64_t GroupedCase::used_rows() const { return std::reduce(sizes.begin(), sizes.end()); }

GroupedArrays::GroupedArrays(Context& ctx, GroupedCase given) : ctx_(ctx), call_(std::move(given)) {
  const GroupedCase& call = call_;
  const std::int64_t groups = std::ssize(call.sizes);
  const std::int64_t rows = call.rows();
  const DType out_dtype = call.wide_out ? detail::accumulator_of(call.dtype) : call.dtype;
  const Dims stack{groups, call.k, call.gate > GroupedGate::apart ? 2 * call.n : call.n};
  const Dims out_shape{call.puts_into.value_or(rows), call.n};
  const auto term = [&](const std::optional<Term>& one, const Dims& usual) -> Array* {
    return one ? add(out_dtype, one->shape.empty() ? usual : one->shape, one->placement) : nullptr;
  };
  x_ = add(call.dtype, {call.takes_from.value_or(rows), call.k}, call.x);
  for (const std::optional<WeightsCase>& weights : {call.packed, call.packed_gate}) {
    if (weights) packed_.push_back(plain_.emplace_back(*weights).pack(ctx));
  }
  if (!call.packed) w_ = add(call.dtype, stack, call.w);
  if (!call.packed && call.gate == GroupedGate::apart) {
    gate_ = add(call.dtype, stack, call.gate_placement.value_or(call.w));
  }
  out_ = add(out_dtype, out_shape, call.out);
  bias_ = term(call.bias, {groups, call.n});
  if (call.gate != GroupedGate::none) gate_bias_ = term(call.gate_bias, {groups, call.n});
  residual_ = call.residual_is_out ? out_ : term(call.residual, out_shape);
  if (call.row_weights) row_weights_ = add(*call.row_weights, {rows}, call.lists);
  ends_ = add(call.index_dtype, {groups}, call.lists);
  if (call.takes_from) take_ = add(call.index_dtype, {rows}, call.lists);
  // Each list has its own dtype.
  if (call.puts_into) put_ = add(call.n % 2 == 0 ? DType::i32 : DType::i64, {rows}, call.lists);

  write_indices();
  spoil_the_unread();
  if (call.edit) call.edit(x_->initial(), (w_ != nullptr ? w_ : x_)->initial());
  for (Array& array : arrays_) array.reset();
}

Array* GroupedArrays::add(DType dtype, const Dims& shape, const Placement& placement) {
  Array& array = arrays_.emplace_back(ctx_, dtype, shape, placement, arrays_.size() + 1);
  // Plain sums outgrow 16 bits, which shows an early rounding. Products of sums must stay exact.
  const bool is_plain =
      !call_.packed && call_.gate == GroupedGate::none && !call_.row_weights && !call_.puts_into;
  if (call_.is_exact) array.make_integers(is_plain ? 8 : 2);
  return &array;
}

void GroupedArrays::write_indices() {
  std::int64_t used = 0;
  for (std::int64_t group = 0; group < std::ssize(call_.sizes); ++group) {
    used += call_.sizes[group];
    write(ends_->initial(), {group}, static_cast<double>(used));
  }
  std::minstd_rand generator{1};
  // A negative put skips its row.
  for (const auto& [list, least, bound] :
       {std::tuple{take_, 0, call_.takes_from}, {put_, -1, call_.puts_into}}) {
    if (list == nullptr) continue;
    std::uniform_int_distribution<std::int64_t> any{least,
                                                    std::max<std::int64_t>(*bound - 1, least)};
    for (std::int64_t row = 0; row < call_.rows(); ++row) {
      const double unread = row % 2 == 0 ? far_out_of_range : -far_out_of_range;
      write(list->initial(), {row}, row < used ? static_cast<double>(any(generator)) : unread);
    }
  }
}

void GroupedArrays::spoil_the_unread() {
  const std::int64_t groups = std::ssize(call_.sizes);
  for (std::int64_t group = 0; group < groups; ++group) {
    if (call_.sizes[group] > 0) continue;
    for (Array* array : {w_, gate_, bias_, gate_bias_}) {
      if (array != nullptr && array->initial().rank() > 1 &&
          array->initial().shape()[0] == groups) {
        spoil_slice(array, group);
      }
    }
  }
  const std::int64_t used = call_.used_rows();
  std::vector<bool> is_read(x_->initial().shape()[0]);
  for (std::int64_t row = 0; row < used; ++row) {
    is_read[take_ != nullptr ? std::llround(reference::read(take_->initial(), {row}).real())
                             : row] = true;
  }
  for (std::int64_t token = 0; token < std::ssize(is_read); ++token) {
    if (!is_read[token]) spoil_slice(x_, token);
  }
  for (std::int64_t row = used; row < call_.rows(); ++row) spoil_slice(row_weights_, row);
  if (!call_.residual_is_out) out_->edit([](auto) { return std::nan(""); });
}

std::pair<std::optional<ConstView>, GroupedMatmulOptions> GroupedArrays::operands(
    View (Array::*side)()) {
  const auto view = [side](Array* array) -> std::optional<ConstView> {
    return array != nullptr ? std::optional{(array->*side)()} : std::nullopt;
  };
  GroupedMatmulOptions options{.bias = view(bias_),
                               .activation = call_.activation,
                               .gate = view(gate_),
                               .gate_bias = view(gate_bias_),
                               .take = view(take_),
                               .put = view(put_),
                               .row_weights = view(row_weights_),
                               .residual = view(residual_)};
  if (packed_.size() > 1) options.packed_gate = &packed_[1];
  if (w_ == nullptr) return {std::nullopt, options};
  const ConstView w = (w_->*side)();
  const std::int64_t n = call_.n;
  if (call_.gate <= GroupedGate::apart) return {w, options};
  const bool alternates = call_.gate == GroupedGate::interleaved;
  options.gate = alternates ? w.slice(2, 0, 2 * n, 2) : w.slice(2, 0, n);
  return {alternates ? w.slice(2, 1, 2 * n, 2) : w.slice(2, n, 2 * n), options};
}

void GroupedArrays::run() {
  const auto [w, options] = operands(&Array::on_device);
  const ConstView x = x_->on_device();
  if (w) return grouped_matmul(ctx_, x, *w, ends_->on_device(), out_->on_device(), options);
  grouped_matmul(ctx_, x, packed_[0], ends_->on_device(), out_->on_device(), options);
}

reference::GroupedMatmul GroupedArrays::expectation() {
  const auto [w, options] = operands(&Array::initial);
  const Layout out = out_->initial().layout();
  if (w) return {x_->initial(), *w, ends_->initial(), out, options};
  const auto weights = [this](std::size_t at) -> reference::GroupedMatmul::Weights {
    if (at >= plain_.size()) return nullptr;
    return [this, at](std::int64_t group, std::int64_t column) {
      const std::span row = plain_[at].row(group, column, ctx_.device(), call_.dtype);
      return std::vector(row.begin(), row.end());
    };
  };
  return {x_->initial(), weights(0), weights(1), ends_->initial(), out, options};
}

Output GroupedArrays::output(std::int64_t most_addends) {
  const Layout layout = out_->initial().layout();
  const reference::GroupedMatmul expect = expectation();
  // An output costs the reference about as much as 100 addends, before its own.
  const std::int64_t columns = std::max<std::int64_t>(
      most_addends / (call_.k + 100) / std::max({call_.rows(), layout.shape()[0], std::int64_t{1}}),
      2);
  Output result{out_, {}};
  if (columns >= call_.n) {
    result = expecting(*out_, expect);
  } else {
    // Every row, as each may be the first or the last of a group, in runs that cover every column.
    for (std::int64_t at = 0; at < layout.shape()[0] * columns; ++at) {
      const std::int64_t column = at % columns == 0 ? call_.n - 1 : at * 1009 % call_.n;
      result.expected.push_back(expect(result.samples.emplace_back(Dims{at / columns, column})));
    }
  }
  if (call_.is_exact) expect_no_tolerance(result);
  return result;
}

std::set<std::string> GroupedArrays::conform(std::int64_t most_addends) {
  SCOPED_TRACE(text());
  std::vector<Array*> inputs;
  inputs.reserve(arrays_.size());
  for (Array& array : arrays_) inputs.push_back(&array);
  return verify_every_way(ctx_, inputs, {output(most_addends)}, [this] { run(); });
}

std::string GroupedArrays::text() const {
  std::string weights;
  for (const RandomWeights& one : plain_) weights += "\n  " + to_text(one.spec);
  std::string sizes;
  for (const std::int64_t size : call_.sizes) sizes += fmt::format(" {}", size);
  return fmt::format("groups of{}, {} spare, n {} k {} gate {} {}{}{}{}{}{}{}", sizes,
                     call_.spare_rows, call_.n, call_.k, static_cast<int>(call_.gate),
                     to_string(call_.activation.kind()), bias_ != nullptr ? " bias" : "",
                     take_ != nullptr ? " take" : "", put_ != nullptr ? " put" : "",
                     row_weights_ != nullptr ? " row_weights" : "",
                     residual_ != nullptr ? " residual" : "", call_.is_exact ? " exact" : "") +
         weights;
}

}  // namespace gemmet::test
