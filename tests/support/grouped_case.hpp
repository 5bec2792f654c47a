#pragma once

// One call of grouped_matmul, run in every way and compared with the reference.

#include <deque>

#include "reference/grouped_matmul.hpp"
#include "support/candidates.hpp"
#include "support/packed.hpp"

namespace gemmet::test {

enum class GroupedGate : std::uint8_t {
  none,
  apart,
  /// The gate and w are the halves of one stack `[groups, k, 2n]`.
  halves,
  /// They are its even and odd columns.
  interleaved,
};

/// What no group reads holds NaN, or for indices a value far out of range: the weights and biases
/// of empty groups, rows of x that are not taken, and all that is past the last end.
struct GroupedCase {
  DType dtype = DType::bf16;
  /// The rows of each group, and then those past the last end.
  std::vector<std::int64_t> sizes;
  std::int64_t spare_rows = 0;
  std::int64_t n = 1;
  std::int64_t k = 1;
  Placement x{};
  Placement w{};
  Placement out{};
  /// Of ends, take, put and row_weights.
  Placement lists{};
  DType index_dtype = DType::i32;
  bool wide_out = false;
  GroupedGate gate = GroupedGate::none;
  /// For a gate that is apart, if it does not lie as w does.
  std::optional<Placement> gate_placement = std::nullopt;
  /// An empty shape is `[groups, n]` for the biases, and out's for the residual.
  std::optional<Term> bias = std::nullopt;
  std::optional<Term> gate_bias = std::nullopt;
  std::optional<Term> residual = std::nullopt;
  bool residual_is_out = false;
  Activation activation{};
  /// The rows of x, with a random take, and those of out, with a random put.
  std::optional<std::int64_t> takes_from = std::nullopt;
  std::optional<std::int64_t> puts_into = std::nullopt;
  /// Their dtype, if there are any.
  std::optional<DType> row_weights = std::nullopt;
  /// Small integers, compared with no tolerance. The activation must be no curve.
  bool is_exact = false;
  /// In place of dense weights, and of a gate that is apart. Their shapes are `[groups, n, k]`.
  std::optional<WeightsCase> packed = std::nullopt;
  std::optional<WeightsCase> packed_gate = std::nullopt;
  /// Changes x and a dense w, on the host.
  std::function<void(const View& x, const View& w)> edit = nullptr;

  std::int64_t used_rows() const;
  std::int64_t rows() const { return used_rows() + spare_rows; }
};

/// For a stack `[groups, k, n]` whose k is contiguous, as in a checkpoint.
inline Placement k_major_stack() { return {.order = {0, 2, 1}}; }

/// Any dtype, layout and options. w has at most about `most_weights` elements.
GroupedCase draw_grouped(Draw& draw, std::int64_t most_weights);
/// The same, but 16-bit and aligned to 16 bytes, as tensor cores' kernels need.
GroupedCase draw_aligned_grouped(Draw& draw, std::int64_t most_weights);
/// The same with packed weights of any format, and rows that `device` takes.
GroupedCase draw_packed_grouped(Draw& draw, std::int64_t most_weights, Device device);

class GroupedArrays {
 public:
  GroupedArrays(Context& ctx, GroupedCase given);

  /// The one-shot call.
  void run();
  ConstView fetch_out() { return out_->fetch(); }
  /// Every element, or some in each row, for about `most_addends` of the reference's work.
  Output output(std::int64_t most_addends);
  /// Returns the names of the candidates that ran.
  std::set<std::string> conform(std::int64_t most_addends = 1 << 22);
  std::string text() const;

  /// A dense w and the options, on the host or on the device.
  std::pair<std::optional<ConstView>, GroupedMatmulOptions> operands(View (Array::*side)());
  Array& x() { return *x_; }
  Array& ends() { return *ends_; }
  Array& out() { return *out_; }

 private:
  Array* add(DType dtype, const Dims& shape, const Placement& placement);
  void write_indices();
  void spoil_the_unread();
  reference::GroupedMatmul expectation();

  Context& ctx_;
  GroupedCase call_;
  std::deque<Array> arrays_;
  Array* x_ = nullptr;
  Array* ends_ = nullptr;
  Array* take_ = nullptr;
  Array* put_ = nullptr;
  Array* out_ = nullptr;
  Array* w_ = nullptr;
  Array* gate_ = nullptr;
  Array* bias_ = nullptr;
  Array* gate_bias_ = nullptr;
  Array* row_weights_ = nullptr;
  Array* residual_ = nullptr;
  /// w's, and then the gate's.
  std::vector<RandomWeights> plain_;
  std::vector<PackedWeights> packed_;
};

}  // namespace gemmet::test
