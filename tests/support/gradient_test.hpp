#pragma once

// A fixture for backward passes whose expected gradients are tables of sums.

#include <deque>

#include "core/dtypes.hpp"
#include "reference/bounded.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {

class GradientTest : public DeviceTest {
 protected:
  using Sums = reference::Table<reference::BoundedSum>;

  /// Forgets the last case's arrays, and draws a dtype and whether the data are small integers.
  void start_case() {
    arrays_.clear();
    inputs_.clear();
    outputs_.clear();
    dtype_ = real_dtypes[draw_.between(0, 3)];
    is_exact_ = draw_.one_in(3);
    is_dense_ = draw_.one_in(2);
  }

  Array& input(const Dims& shape, DType dtype) {
    return *inputs_.emplace_back(&array(shape, dtype, true));
  }
  Array& input(const Dims& shape) { return input(shape, dtype_); }

  /// A parameter's gradient is f32 now and then.
  Array& gradient(const Dims& shape, DType dtype, bool is_parameter) {
    return array(shape, is_parameter && draw_.one_in(3) ? detail::accumulator_of(dtype) : dtype,
                 false);
  }

  void expect(Array& gradient, Sums sums, bool accumulate = false) {
    const View before = gradient.initial();
    outputs_.push_back(expecting(gradient, [&](const Dims& index) {
      if (accumulate) sums[index].add({reference::read(before, index).real()});
      return reference::expected_in(before.dtype(), sums[index].total(dtype_));
    }));
  }

  void verify_call(const std::function<void()>& call) {
    for (Array* one : inputs_) one->reset();
    // An empty dout runs a fill for each gradient, and no one problem.
    const auto is_empty = [](Array* one) { return one->initial().layout().element_count() == 0; };
    if (std::ranges::any_of(inputs_, is_empty)) return verify(outputs_, "one-shot", call);
    verify_every_way(ctx(), inputs_, outputs_, call);
  }

  /// A shape that broadcasts to `shape`.
  Dims part_shape(const Dims& shape) {
    Dims part;
    for (auto dim = static_cast<int>(draw_.one_in(3) ? draw_.between(0, shape.size()) : 0);
         dim < shape.size(); ++dim) {
      part.push_back(draw_.one_in(3) ? 1 : shape[dim]);
    }
    return part;
  }

  Activation some_activation() {
    const std::vector<Activation> all = every_activation();
    return all[draw_.between(0, std::ssize(all) - 1)];
  }

  static reference::Bounded at(Array& array, const Dims& index) {
    return {reference::read(array.initial(), index).real()};
  }

  Draw draw_{211};
  DType dtype_ = DType::f32;
  bool is_exact_ = false;
  std::vector<Output> outputs_;

 private:
  Array& array(const Dims& shape, DType dtype, bool is_input) {
    Placement placement = is_dense_ ? Placement{} : draw_.placement(shape.size(), {}, is_input);
    placement.conjugate = false;
    Array& made = arrays_.emplace_back(ctx(), dtype, shape, placement, draw_.between(0, 999));
    if (is_exact_) made.make_integers(3);
    return made;
  }

  bool is_dense_ = false;
  std::deque<Array> arrays_;
  std::vector<Array*> inputs_;
};

}  // namespace gemmet::test
