#pragma once

// Every public operation, in one form, for the tests that treat them all alike.

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "support/draw.hpp"

namespace gemmet::test {

struct Argument {
  /// As refusals spell it.
  std::string name;
  DType dtype;
  Dims shape;
  bool is_output = false;
  /// Bit d says that the call may stay valid when dimension d alone grows.
  unsigned free_dims = 0;
  /// For a function that has no negative inputs.
  bool is_positive = false;
};

using Views = std::vector<View>;

/// A call that is valid if the operation takes its dtype. Each size is 2 or more, but a result's.
struct Sample {
  std::vector<Argument> arguments;
  std::function<void(Context&, const Views&)> run;
};

struct Operation {
  std::string name;
  /// The dtype is the first argument's.
  std::function<Sample(DType, Draw&)> sample;
};

const std::vector<Operation>& operations();

/// Seeded arrays for a sample. With `draw`, they lie in random ways.
class SampleArrays {
 public:
  SampleArrays(Context& ctx, const Sample& sample, Draw* draw = nullptr);

  Array& operator[](std::size_t index) { return arrays_[index]; }
  Views views();
  void reset();
  /// All the elements of all the arrays, as they are on the device now.
  std::vector<std::complex<double>> fetch();

 private:
  std::deque<Array> arrays_;
};

}  // namespace gemmet::test
