#include "picture.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#ifdef HAS_STB
#include <stb_image.h>
#endif

namespace gm = gemmet;

namespace {

constexpr std::int64_t crop = 224;
/// The shorter side before the crop, which keeps 95% of it.
constexpr std::int64_t shorter_side = 235;

/// `[3, height, width]`, from 0 to 255.
gm::Tensor decode([[maybe_unused]] gm::Context& host, const std::filesystem::path& file) {
#ifdef HAS_STB
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels{
      stbi_load(file.c_str(), &width, &height, nullptr, 3), stbi_image_free};
  if (!pixels) throw std::runtime_error(file.string() + ": " + stbi_failure_reason());
  const gm::ConstView rgb{std::span{pixels.get(), std::size_t{3} * width * height},
                          {height, width, 3}};
  return host.upload(rgb.permute({2, 0, 1}), {gm::DType::f32, {3, height, width}});
#else
  throw std::runtime_error(file.string() + ": this build reads no pictures, for want of stb_image");
#endif
}

double cubic(double distance) {
  const double x = std::abs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/// The `[crop, size]` matrix that applies the bicubic resize and centre crop along one axis.
std::vector<float> resampling(std::int64_t size, std::int64_t shorter_size) {
  const std::int64_t resized = size * shorter_side / shorter_size;
  const double step = static_cast<double>(size) / static_cast<double>(resized);
  const double first = std::nearbyint(static_cast<double>(resized - crop) / 2);
  std::vector<float> matrix;
  for (int row = 0; row < crop; ++row) {
    const double centre = (first + row + 0.5) * step;
    const auto weight = [&](int at) { return cubic((at + 0.5 - centre) / std::max(step, 1.0)); };
    double sum = 0;
    for (int at = 0; at < size; ++at) sum += weight(at);
    for (int at = 0; at < size; ++at) matrix.push_back(static_cast<float>(weight(at) / sum));
  }
  return matrix;
}

void resample(gm::Context& host, const gm::ConstView& picture, const gm::View& out) {
  const std::int64_t height = picture.shape()[1];
  const std::int64_t width = picture.shape()[2];
  const std::vector<float> across = resampling(width, std::min(height, width));
  const std::vector<float> down = resampling(height, std::min(height, width));
  const gm::MatmulOptions clamp{.activation = gm::Activation::clipped_relu(255)};
  gm::Tensor narrow = host.empty(gm::DType::f32, {3, height, crop});
  gm::matmul(host, picture, gm::ConstView{across, {crop, width}}.t(), narrow, clamp);
  gm::matmul(host, gm::ConstView{down, {crop, height}}, narrow, out, clamp);
}

}  // namespace

gm::Tensor load_pictures(const std::vector<std::filesystem::path>& files) {
  gm::Context& host = gm::default_context(gm::Device::cpu());
  gm::Tensor batch = host.empty(gm::DType::f32, {files.size(), 3, crop, crop});
  for (std::int64_t index = 0; index < std::ssize(files); ++index) {
    const gm::Tensor picture = decode(host, files[index]);
    resample(host, picture, batch.slice(0, index, index + 1).reshape({3, crop, crop}));
  }
  // ImageNet's means and standard deviations, times 255.
  constexpr std::array mean{123.675F, 116.28F, 103.53F};
  constexpr std::array variance{58.395F * 58.395F, 57.12F * 57.12F, 57.375F * 57.375F};
  gm::batch_norm(host, batch, gm::ConstView{mean}, gm::ConstView{variance}, batch, {.epsilon = 0});
  return batch;
}
