#pragma once

#include "support/attention_case.hpp"
#include "support/draw.hpp"

namespace gemmet::test {

/// Random calls of attention. A GPU's are larger, to cross its tiles and its splits of the keys.
class AttentionDraw : public Draw {
 public:
  AttentionDraw(unsigned seed, Device device) : Draw(seed), is_large_(device != Device::cpu()) {}

  /// Any dtype, head size, strides and options.
  AttentionCase general();
  /// The dtypes, head sizes and layouts that models have, which the fast kernels take.
  AttentionCase prompt();
  /// The same with a few queries and many keys.
  AttentionCase decoding();
  /// One of those three.
  AttentionCase any();

  /// Other values for the indices that the call has.
  void redraw_indices(AttentionCase& call);

 private:
  std::int64_t length(std::int64_t most);
  AttentionCase aligned();
  AttentionCase::Indices starts(std::int64_t sequences, std::int64_t rows);
  void fit(AttentionCase& call) const;
  void band(AttentionCase& call, int rarity);
  void options(AttentionCase& call, int rarity);

  bool is_large_;
};

}  // namespace gemmet::test
