#pragma once

#include <compare>
#include <cstdint>
#include <gemmet/gemmet.hpp>
#include <optional>
#include <string_view>

#include "lists/routine.hpp"

namespace gemmet::tools {

/// An operation at the speed of memory, on n images of c by h by w. Softmax and the row norms run
/// along c, so with h and w of 1 they take n rows of c.
struct Layer {
  enum class Name : std::uint8_t {
    activate,
    copy,
    /// A copy into the other layout.
    transpose,
    fill,
    max_pool,
    avg_pool,
    global_max_pool,
    global_avg_pool,
    softmax,
    log_softmax,
    layer_norm,
    rms_norm,
    batch_norm
  };

  Name name = Name::activate;
  std::int64_t n = 1;
  std::int64_t c = 1;
  std::int64_t h = 1;
  std::int64_t w = 1;
  std::int64_t window = 1;
  std::int64_t stride = 1;
  std::int64_t pad = 0;
  /// With its default parameter.
  ActivationKind activation = ActivationKind::identity;
  /// The dtype that a copy converts to.
  std::optional<DType> to = std::nullopt;
  bool channels_last = true;

  bool is_copy() const { return name == Name::copy || name == Name::transpose; }
  bool has_window() const { return name == Name::max_pool || name == Name::avg_pool; }
  bool is_global() const { return name == Name::global_max_pool || name == Name::global_avg_pool; }
  bool is_of_rows() const { return name >= Name::softmax && name <= Name::rms_norm; }
  /// A pooling's window, global or not.
  Dims window_sizes() const { return is_global() ? Dims{h, w} : Dims{window, window}; }
  auto operator<=>(const Layer&) const = default;
};

/// An operation's name, or an activation's. Throws InvalidArgument.
Layer parse_layer(std::string_view name);
std::string_view name_of(const Layer& layer);

/// A norm's b has four rows of one value a channel: scale, bias, mean and variance.
WorkloadLayouts layouts_of(const Layer& layer, DType dtype);
/// The least that must be read and written.
double bytes_moved(const Layer& layer, DType dtype);

}  // namespace gemmet::tools
