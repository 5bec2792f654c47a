// ONNX's Resize, where it samples at the places that gemmet does.

#include <gemmet/resize.hpp>

#include "node.hpp"

namespace gemmet::test {
namespace {

ResizeOptions resize_options(const Json& attributes) {
  const bool is_linear = attributes.value("mode", "nearest") == "linear";
  return {is_linear ? ResizeMode::linear : ResizeMode::nearest,
          is_linear && attributes.value("coordinate_transformation_mode", "") == "align_corners"};
}

/// Whether ONNX's default, the nearest centre with ties rounded down, picks gemmet's pixels.
bool picks_the_same_pixels(std::int64_t x, std::int64_t out) {
  for (std::int64_t place = 0; place < out; ++place) {
    if (((((2 * place) + 1) * x) - 1) / (2 * out) != place * x / out) return false;
  }
  return true;
}

}  // namespace

void run_resize(Node& node) {
  resize(node.ctx, node.in[0], node.out[0], resize_options(node.attributes));
}

std::string what_resize_lacks(const Json& test) {
  const Json& attributes = test["attributes"];
  const std::string name = test["name"];
  const std::string coordinates = attributes.value("coordinate_transformation_mode", "half_pixel");
  if (attributes["mode"] == "cubic") return "cubic resizing";
  if (attributes.contains("antialias")) return "antialiasing";
  if (coordinates == "tf_crop_and_resize") return "resizing a region";
  if (attributes["mode"] == "linear") {
    // These tests' scale of 0.6 gives no whole size.
    if (name.starts_with("test_resize_downsample_scales")) {
      return "a scale other than the sizes' ratio";
    }
    return coordinates == "half_pixel" || coordinates == "align_corners"
               ? ""
               : "other coordinates of pixels";
  }
  bool is_same = !attributes.contains("nearest_mode");
  for (const std::size_t dim : {2, 3}) {
    is_same = is_same && picks_the_same_pixels(test["inputs"][0]["shape"][dim],
                                               test["outputs"][0]["shape"][dim]);
  }
  return is_same ? "" : "other rounding to the nearest pixel";
}

}  // namespace gemmet::test
