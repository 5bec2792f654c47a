#include "parameters.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "common/safetensors.hpp"

namespace gm = gemmet;

Parameters::Parameters(gm::Context& ctx, std::vector<ParameterShape> shapes, gm::DType dtype)
    : ctx_(ctx) {
  constexpr std::int64_t alignment = 64;
  std::ranges::stable_partition(shapes,
                                [](const ParameterShape& one) { return one.shape.size() == 2; });
  std::int64_t end = 0;
  for (const ParameterShape& one : shapes) {
    places_.emplace(one.name, Place{end, one});
    end += (gm::Layout{dtype, one.shape}.element_count() + alignment - 1) / alignment * alignment;
    if (one.shape.size() == 2) matrix_elements_ = end;
  }
  for (gm::Tensor* array : {&values_, &gradients_}) {
    *array = ctx.empty(gm::DType::f32, {end});
    gm::fill(ctx, 0, *array);  // The gaps stay 0.
  }
  if (dtype != gm::DType::f32) rounded_ = ctx.empty(dtype, {end});
}

gm::View Parameters::part(const gm::View& whole, const std::string& name) const {
  const auto& [offset, parameter] = places_.at(name);
  const std::int64_t count = gm::Layout{whole.dtype(), parameter.shape}.element_count();
  return whole.slice(0, offset, offset + count).reshape(parameter.shape);
}

void Parameters::round() {
  if (rounded_) gm::copy(ctx_, values_, *rounded_);
}

gm::View Parameters::operator[](const std::string& name) {
  return part(rounded_ ? *rounded_ : values_, name);
}

void Parameters::randomise(unsigned seed) {
  std::mt19937 generator{seed};
  std::normal_distribution<float> normal;
  for (const auto& [name, place] : places_) {
    const gm::View own = part(values_, name);
    std::vector<float> drawn(own.layout().element_count());
    for (float& value : drawn) {
      value = place.parameter.mean + (place.parameter.deviation * normal(generator));
    }
    ctx_.copy(gm::ConstView{drawn, own.shape()}, own);
    ctx_.synchronize();
  }
}

void Parameters::load(const std::filesystem::path& file) {
  const Safetensors stored{file};
  if (stored.size() != places_.size()) {
    throw std::runtime_error(file.string() + ": has " + std::to_string(stored.size()) +
                             " arrays, but --layers gives " + std::to_string(places_.size()));
  }
  for (const auto& [name, place] : places_) {
    const gm::Tensor array = stored.read(name);
    if (array.shape() != place.parameter.shape) {
      throw std::runtime_error(file.string() + ": " + name + " has shape " +
                               to_string(array.shape()) + ", but --width gives " +
                               to_string(place.parameter.shape));
    }
    gm::copy(ctx_, array, part(values_, name));
    ctx_.synchronize();
  }
}

void Parameters::save(const std::filesystem::path& file) {
  std::vector<float> all(values_.shape()[0]);
  ctx_.download(values_, gm::View{all});
  if (!std::ranges::all_of(all, [](float value) { return std::isfinite(value); })) {
    throw std::runtime_error(file.string() + ": is not written, as some weights are not finite");
  }
  std::map<std::string, gm::ConstView> arrays;
  for (const auto& [name, place] : places_) arrays.emplace(name, part(gm::View{all}, name));
  write_safetensors(file, arrays);
}
