#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/causal.hpp>
#include <gemmet/layout.hpp>
#include <gemmet/plan.hpp>
#include <gemmet/precision.hpp>
#include <optional>
#include <string>

#include "core/reductions.hpp"

namespace gemmet::detail {

/// Up to conv, each computes out = activation(alpha * result + beta * out + bias + residual).
enum class Kind : std::uint8_t {
  /// result is a, converted to out's dtype, and no more. Where a is shorter than out, it is 0.
  copy,
  /// out is set to the arguments' pattern, and not read.
  fill,
  /// result is a, or 0 when a is absent. a may be out itself, or of out's accumulator dtype.
  epilogue,
  /// a is [batch..., m, k] and b is [batch..., k, n], both broadcast to out's batch.
  matmul,
  /// The same of FP8 or i8, with each sum multiplied by c and d: the scales of a and b. An i32 out
  /// takes the bare sums.
  scaled_matmul,
  /// a is the image and b the filter, with two or three spatial dimensions. It cross-correlates.
  conv,
  /// A routine of level 1. A reduction reads a, and b for dot, which may be empty; out has one
  /// element. For the others a is x and out is y, and scal has only out. swap writes a too.
  vector,
  /// One triangle of out = alpha * a a^T + beta * out. a may have no columns.
  syrk,
  /// out = alpha * inverse(one triangle of a) * out
  trsm,
  /// One triangle of out = a.
  copy_triangle,

  // In the rest a may be out itself, but for pooling.

  /// out = alpha * activation(a) + beta * out
  activate,
  /// Of the image a, with two or three spatial dimensions. c is written with the indices.
  max_pool,
  avg_pool,
  /// Over the last dimension, scaled by alpha. c has each row's length. Under a causal mask d has
  /// strides but no memory: its offset is the row's place among the queries.
  softmax,
  log_softmax,
  /// Over the last dimensions. b is the scale, and c and d are written with the mean and the
  /// inverse deviation.
  layer_norm,
  rms_norm,
  /// b is the scale, c the mean and d the variance.
  batch_norm,
};

const char* name_of(Kind kind);

/// The part that an operand plays. bias and residual are broadcast to out's shape, and every plan
/// must be right when residual is out itself. So are c and d, whose parts each Kind states.
enum class Slot : std::uint8_t { a, b, bias, residual, out, c, d };
inline constexpr std::array all_slots{Slot::a,   Slot::b, Slot::bias, Slot::residual,
                                      Slot::out, Slot::c, Slot::d};

template <class T>
struct PerSlot {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T out{};
  T c{};
  T d{};

  constexpr T& operator[](Slot slot) { return this->*members[static_cast<std::size_t>(slot)]; }
  constexpr const T& operator[](Slot slot) const {
    return this->*members[static_cast<std::size_t>(slot)];
  }
  friend bool operator==(const PerSlot&, const PerSlot&) = default;

 private:
  static constexpr std::array members{&PerSlot::a,        &PerSlot::b,   &PerSlot::bias,
                                      &PerSlot::residual, &PerSlot::out, &PerSlot::c,
                                      &PerSlot::d};
};

/// The widest access that any plan makes. More alignment than this changes nothing.
inline constexpr std::int64_t vector_bytes = 16;

struct Operand {
  bool present = false;
  DType dtype = DType::f32;
  bool conjugate = false;
  /// Of the first element, in bytes, up to vector_bytes.
  std::uint8_t alignment = 0;
  Dims shape;
  Dims strides;

  explicit operator bool() const { return present; }
  int rank() const { return shape.size(); }
  /// The size and the stride of a dimension that may be counted from the end. Both are 0 for an
  /// absent operand, which kernels take as a null pointer that never moves.
  std::int64_t size(int dim) const { return present ? shape[dim] : 0; }
  std::int64_t stride(int dim) const { return present ? strides[dim] : 0; }
  friend bool operator==(const Operand& left, const Operand& right) {
    return left.present == right.present &&
           (!left.present || (left.dtype == right.dtype && left.conjugate == right.conjugate &&
                              left.alignment == right.alignment && left.shape == right.shape &&
                              left.strides == right.strides));
  }
};

struct Formula {
  ScalarUse alpha = ScalarUse::none;
  ScalarUse beta = ScalarUse::none;
  Activation activation;

  bool has_activation() const { return activation.kind() != ActivationKind::identity; }
  bool has_scalars() const { return alpha != ScalarUse::none || beta != ScalarUse::none; }
  /// Vendors get only host scalars. An alpha of 0 is none of those, as they skip the product then.
  bool needs_own_scalars() const { return alpha == ScalarUse::any || beta == ScalarUse::any; }
  friend bool operator==(const Formula&, const Formula&) = default;
};

/// How a window moves along one spatial dimension.
struct WindowAxis {
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
  /// For pooling. A convolution's window is its filter.
  std::int64_t taps = 1;
  friend bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

inline constexpr int max_spatial_rank = 3;

struct Window {
  std::array<WindowAxis, max_spatial_rank> axes;
  std::int64_t groups = 1;
  /// Whether padding counts in an average's divisor.
  bool counts_padding = false;

  /// The axis of an image's dimension `dim`, which is 2 or more.
  WindowAxis& at(int dim) { return axes[static_cast<std::size_t>(dim - 2)]; }
  const WindowAxis& at(int dim) const { return axes[static_cast<std::size_t>(dim - 2)]; }
  bool has_padding() const;
  friend bool operator==(const Window&, const Window&) = default;
};

struct Triangle {
  bool is_upper = false;
  /// Whether the diagonal counts as ones, and is not touched.
  bool is_unit = false;
  friend bool operator==(const Triangle&, const Triangle&) = default;
};

/// The rows of softmax or a norm.
struct RowForm {
  /// How many of the last dimensions make a row.
  int rank = 0;
  Causal causal = Causal::none;
  std::int64_t queries = 0;
  friend bool operator==(const RowForm&, const RowForm&) = default;
};

/// A checked call with no pointers in it: what plans are made for and cached by.
/// Its out is never empty, and neither is the sum of a product or a convolution.
struct Problem : PerSlot<Operand> {
  Kind kind = Kind::copy;
  Formula formula;
  Window window;
  Routine routine = Routine::asum;
  Triangle triangle;
  RowForm rows;
  Precision precision = Precision::strict;
  bool deterministic = true;
  std::size_t workspace_limit = 0;
  /// Which tuning store has a say in the plan, or 0 for none.
  std::uint32_t store = 0;

  bool is_product() const { return kind == Kind::matmul || kind == Kind::scaled_matmul; }
  bool is_tunable() const { return is_product() || kind == Kind::conv; }
  /// Whether out is anything but the bare result.
  bool has_epilogue() const {
    return bias || residual || formula.has_scalars() || formula.has_activation();
  }
  friend bool operator==(const Problem&, const Problem&) = default;
};

/// A convolution's window as vendors take it: lists with one number a spatial dimension.
struct WindowLists {
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};
WindowLists lists_of(const Problem& problem);

/// Each operand's stride in one dimension, or 0 where it is absent.
PerSlot<std::int64_t> strides_along(const Problem& problem, int dim);
/// Reorders every operand's dimensions.
void permute(Problem& problem, const Dims& order);
/// In an element-wise problem, the dimension in which a is contiguous, if that is not out's last.
std::optional<int> transposed_dimension(const Problem& problem);

std::size_t hash_of(const Problem& problem);
/// For error messages.
std::string to_text(const Problem& problem);

/// The bytes of the elements that an operand really has, not counting repeats.
double distinct_bytes(const Operand& operand);
/// Multiplications and additions, for a product or a convolution.
double operation_count(const Problem& problem);
/// Whether some operand's elements or offsets do not fit 32 bits.
bool exceeds_int32(const Problem& problem);

}  // namespace gemmet::detail
