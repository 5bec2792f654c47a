#pragma once

#include <compare>
#include <cstdint>
#include <gemmet/gemmet.hpp>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lists/layer.hpp"
#include "lists/product.hpp"
#include "lists/recorded.hpp"
#include "lists/routine.hpp"

namespace gemmet::tools {

/// A 2-D convolution in DeepBench's letters: k filters of r by s, over n images of c by h by w.
struct Convolution {
  std::int64_t n = 1;
  std::int64_t c = 1;
  std::int64_t h = 1;
  std::int64_t w = 1;
  std::int64_t k = 1;
  std::int64_t r = 1;
  std::int64_t s = 1;
  std::int64_t pad_h = 0;
  std::int64_t pad_w = 0;
  std::int64_t stride_h = 1;
  std::int64_t stride_w = 1;
  std::int64_t dilation_h = 1;
  std::int64_t dilation_w = 1;
  std::int64_t groups = 1;
  bool channels_last = true;

  /// The window alone.
  ConvOptions options() const;
  auto operator<=>(const Convolution&) const = default;
};

struct Epilogue {
  bool bias = false;
  bool residual = false;
  /// With its default parameter.
  ActivationKind activation = ActivationKind::identity;
  auto operator<=>(const Epilogue&) const = default;
};

inline Activation with_default_parameter(ActivationKind kind) {
  return kind == ActivationKind::identity ? Activation{} : Activation::parse(to_string(kind));
}

/// One problem of a list.
struct Workload {
  std::variant<Product, Convolution, Routine, Layer, Recorded> shape;
  DType dtype = DType::f32;
  Epilogue epilogue{};
  auto operator<=>(const Workload&) const = default;
};

/// Throws gemmet::Error if the workload is no valid call.
WorkloadLayouts layouts_of(const Workload& workload);

/// A recorded call has its own.
std::size_t workspace_limit_of(const Workload& workload);
/// The least that a routine or a layer must read and write.
std::optional<double> bytes_moved(const Workload& workload);
/// Real multiplications and additions. A layer counts none.
double operation_count(const Workload& workload);
std::string to_text(const Workload& workload);
nlohmann::ordered_json to_json(const Workload& workload, std::int64_t count);

/// Reads a floating-point dtype's name. Throws InvalidArgument.
DType parse_dtype(std::string_view name);

/// Distinct workloads, in the order that they first came, with how often each did.
class WorkloadList {
 public:
  struct Entry {
    Workload workload;
    std::int64_t count;
  };

  void add(const Workload& workload, std::int64_t count = 1);
  bool contains(const Workload& workload) const { return positions_.contains(workload); }
  const std::vector<Entry>& entries() const { return entries_; }

  /// Counts calls that gemmet cannot express, by the reason.
  void skip(const std::string& reason, std::int64_t count);
  const std::map<std::string, std::int64_t>& skipped() const { return skipped_; }

 private:
  std::vector<Entry> entries_;
  std::map<Workload, std::size_t> positions_;
  std::map<std::string, std::int64_t> skipped_;
};

/// What the command line sets for every problem, whatever the list says.
struct Overrides {
  std::optional<DType> dtype;
  std::optional<bool> channels_last;

  Workload applied_to(Workload workload) const;
};

}  // namespace gemmet::tools
