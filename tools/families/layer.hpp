#pragma once

// What the families of the table with the columns op, n and c share.

#include <cstdint>
#include <memory>

#include "families/family.hpp"
#include "families/workload.hpp"
#include "lists/csv_record.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::tools {

inline constexpr TableKind layer_table{.needed = "op,n,c", .optional = "h,w,layout", .unless = "k"};

/// A memory-bound operation on n images of c by h by w. Its first input, if it has any, is those.
class Layer : public Workload {
 public:
  static constexpr std::size_t x = 0;

  void apply(const Overrides& overrides) override;
  std::string_view name() const override { return name_; }
  std::string summary() const override { return summary_with(""); }
  Fields fields() const override;
  /// Of x and out.
  std::optional<double> bytes_moved() const override;

 protected:
  /// Reads its name, its sizes and its layout.
  explicit Layer(const CsvRow& row);

  /// Its sizes, then `options`, then its layout.
  std::string summary_with(std::string_view options) const;
  Dims sizes() const { return {n_, c_, h_, w_}; }
  /// Dense, in its own dtype and layout.
  Layout dense(const Dims& shape) const { return dense(dtype, shape, channels_last_); }
  static Layout dense(DType own, const Dims& shape, bool channels_last);
  void refuse_complex() const;

  std::string name_;
  std::int64_t n_;
  std::int64_t c_;
  std::int64_t h_;
  std::int64_t w_;
  bool channels_last_;
};

/// Throws InvalidArgument if the row has a dtype to convert to.
void refuse_conversion(const CsvRow& row);

/// Family::read for a layer `L` that is constructed from a row, and converts nothing.
template <class L>
std::shared_ptr<Workload> read_layer(const CsvRow& row) {
  if (std::ranges::find(L::names, row.text("op")) == L::names.end()) return nullptr;
  auto layer = std::make_shared<L>(row);
  refuse_conversion(row);
  return layer;
}

vendor::onednn::Format onednn_format(const ConstView& view);
/// A primitive from x to out.
Baseline onednn_baseline(Rig& rig, const vendor::onednn::Primitive& primitive);
/// For an operation that has no baseline on the rig's device.
[[noreturn]] void throw_no_layer_baseline(Rig& rig, std::string_view operation);

}  // namespace gemmet::tools
