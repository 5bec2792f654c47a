#include <gemmet/tensor.hpp>
#include <utility>

#include "runtime/memory.hpp"

namespace gemmet {
namespace {

View nothing() noexcept { return {Device::cpu(), nullptr, 0, Layout{DType::f32, {0}}}; }

}  // namespace

Tensor::Tensor() : view_(nothing()) {}

Tensor::Tensor(std::unique_ptr<detail::Block> memory, const View& view)
    : memory_(std::move(memory)), view_(view) {}

Tensor::Tensor(Tensor&& other) noexcept
    : memory_(std::move(other.memory_)), view_(std::exchange(other.view_, nothing())) {}

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  memory_ = std::exchange(other.memory_, nullptr);
  view_ = std::exchange(other.view_, nothing());
  return *this;
}

Tensor::~Tensor() = default;

ConstView::ConstView(const Tensor& tensor) : ConstView(tensor.view()) {}

}  // namespace gemmet
