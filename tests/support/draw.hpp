#pragma once

#include <initializer_list>
#include <random>

#include "support/conformance.hpp"

namespace gemmet::test {

/// How many random cases a test draws: GEMMET_TEST_DRAWS, or 400.
unsigned draw_count();
/// Whether GEMMET_TEST_VENDOR_PLANS asks for every algorithm and engine that tuning would run.
bool checks_all_vendor_plans();

/// Random choices from a test's own seed and GEMMET_TEST_SEED.
class Draw {
 public:
  explicit Draw(unsigned seed);

  std::int64_t between(std::int64_t least, std::int64_t most);
  bool one_in(int times) { return between(1, times) == 1; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// Up to a few thousand elements, and now and then none.
  Dims shape(int rank);
  /// Often `usual`; otherwise with gaps, offsets, steps, reversals or another order.
  Placement placement(int rank, const Placement& usual, bool is_input);
  MatmulCase matmul();
  ConvCase conv();
  /// Channels last, with channels and gaps of whole 16-byte vectors.
  ConvCase conv_with_gaps();
  /// Draws the call's precision, scalars, terms and activation.
  template <class Options>
  void epilogue(Case<Options>& call, const Dims& out);

 private:
  std::mt19937 generator_;
};

}  // namespace gemmet::test
