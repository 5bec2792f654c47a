#pragma once

// One call of attention, and its arrays.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/candidates.hpp"

namespace gemmet::test {

/// `[B, L, heads, D]` in memory, as a projection leaves it.
inline Placement tokens_first() { return {.order = {0, 2, 1, 3}}; }

struct AttentionCase {
  using Indices = std::vector<std::int64_t>;

  enum class Data : std::uint8_t {
    /// Scores of a few units, so that the running maximum changes.
    fractions,
    /// Integers, and a q of 0. The result is a mean, which shows one lost key among thousands.
    equal_scores,
    /// Integers, and with a scale of 1 scores that are equal or far apart. The result is the mean
    /// of a few values, which shows a key that is paired with the wrong value.
    tied_scores,
  };
  /// `added` leaves some keys out with minus infinity, and `least` with the least finite number.
  enum class Mask : std::uint8_t { none, boolean, bias, added, least };
  enum class Spoilt : std::uint8_t { none, q, k, v };

  DType dtype = DType::bf16;
  std::int64_t sequences = 1;
  std::int64_t key_heads = 1;
  std::int64_t group = 1;
  /// With starts, of all sequences together. With pages, keys are rounded up to whole ones.
  std::int64_t queries = 1;
  std::int64_t keys = 1;
  std::int64_t head_size = 64;
  std::int64_t value_size = head_size;
  /// All but its views.
  AttentionOptions options{};

  /// Each of these is left out if it is empty, or 0.
  Indices lengths{};
  Indices query_starts{};
  Indices key_starts{};
  std::int64_t page_size = 0;
  DType index_dtype = DType::i32;
  std::int64_t index_step = 1;

  Mask mask = Mask::none;
  /// Bit d says that the mask has a size of 1 in dimension d.
  unsigned mask_broadcasts = 0;
  bool has_sinks = false;
  /// Whether an added mask and the sinks are f32 beside a 16-bit q.
  bool has_wide_logits = false;
  bool has_logsumexp = false;
  /// Whether dense k and v have a batch of 1.
  bool shares_keys = false;

  Placement q{};
  Placement k{};
  Placement v{};
  Placement out{};
  Placement mask_placement{};
  Placement logsumexp{};

  Data data = Data::fractions;
  /// What k, v and q hold wherever no query depends on them, in place of ordinary values.
  std::optional<double> unused = std::nullopt;
  /// A few elements of this input are `spoilt_value`.
  Spoilt spoilt = Spoilt::none;
  double spoilt_value = 0;
  /// Whether v lies between a quarter and three quarters of the largest finite accumulator.
  bool has_huge_values = false;
  /// What q and k are each multiplied by.
  double magnitude = 1;
  /// Whether to ask cuDNN too, which compiles a kernel for each case.
  bool may_compile = false;
  unsigned seed = 0;
};

class AttentionArrays {
 public:
  AttentionArrays(Context& ctx, const AttentionCase& call);

  /// Takes the indices, the order of pages and the mask from a case of the same shapes.
  void change_to(const AttentionCase& call);
  /// Every row if the reference's multiply-adds allow, or else a sample and one element of the
  /// rest.
  std::vector<Output> outputs(double most_work);

  /// With the views on the host or on the device.
  AttentionOptions options(View (Array::*side)());
  void run();
  /// The problem and the arguments that `run` would run.
  detail::Call checked();
  std::vector<Array*> inputs();
  std::string text() const;

  Array q;
  Array k;
  Array v;
  Array out;
  /// Null where the case has none.
  std::unique_ptr<Array> mask;
  std::unique_ptr<Array> sinks;
  std::unique_ptr<Array> lengths;
  std::unique_ptr<Array> page_table;
  std::unique_ptr<Array> query_starts;
  std::unique_ptr<Array> key_starts;
  std::unique_ptr<Array> logsumexp;

 private:
  struct Range {
    std::int64_t begin;
    std::int64_t end;
  };

  Range keys_of(std::int64_t sequence) const;
  void fill_values();
  void fill_mask();
  void fill_page_table();
  std::vector<bool> used_key_rows();
  void fill_unused(double value);
  void spoil();

  Context& ctx_;
  AttentionCase call_;
};

}  // namespace gemmet::test
