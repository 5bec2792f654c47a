#include "weights.hpp"

#include <cmath>
#include <memory>

#include "common/safetensors.hpp"

namespace fs = std::filesystem;
namespace gm = gemmet;

Weights stored_weights(gm::Context& ctx, const fs::path& folder) {
  const fs::path index = folder / "model.safetensors.index.json";
  const fs::path file = exists(index) ? index : folder / "model.safetensors";
  return [&ctx, file, arrays = Safetensors{file}](const std::string& name, const gm::View& out) {
    const gm::Tensor stored = arrays.read(name);
    if (stored.shape() != out.shape()) {
      throw std::runtime_error(file.string() + ": " + name + " has shape " +
                               to_string(stored.shape()) + ", but config.json implies " +
                               to_string(out.shape()));
    }
    gm::copy(ctx, stored, out);
    ctx.synchronize();  // The copy reads `stored`.
  };
}

Weights random_weights(gm::Context& ctx, gm::DType dtype) {
  return [&ctx, noise = std::make_shared<Noise>(ctx, dtype)](const std::string& /*name*/,
                                                             const gm::View& out) {
    if (out.rank() == 1) return gm::fill(ctx, 1, out);
    noise->fill(out, 1 / std::sqrt(out.shape()[-1]));
  };
}

Noise::Noise(gm::Context& ctx, gm::DType dtype) : ctx_(ctx) {
  std::vector<float> numbers(1 << 20);
  std::normal_distribution<float> normal;
  for (float& number : numbers) number = normal(engine_);
  numbers_ = ctx.upload(gm::ConstView{numbers}, {dtype, {numbers.size()}});
}

void Noise::fill(const gm::View& out, double deviation) {
  // Windows start a multiple of 16 bytes apart, so that they are read as vectors.
  constexpr std::int64_t step = 8;
  constexpr std::int64_t most_rows = 1 << 16;
  const gm::View rows = out.reshape({-1, out.shape()[-1]});
  for (std::int64_t first = 0; first < rows.shape()[0]; first += most_rows) {
    const gm::View part = rows.slice(0, first, std::min(first + most_rows, rows.shape()[0]));
    const gm::ConstView windows{ctx_.device(),
                                numbers_.data(),
                                numbers_.layout().span_bytes(),
                                {out.dtype(), part.shape(), {step, 1}},
                                step * static_cast<std::int64_t>(engine_() % (most_rows / 2))};
    gm::multiply(ctx_, windows, deviation, part);
  }
}
