#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/view.hpp>
#include <span>
#include <tuple>

#include "plan/declaration.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail {

class Problem;

/// What a plan is looked up by, as a flat list of words. It does not allocate.
class Key {
 public:
  Key() = default;
  /// From its family's declaration.
  explicit Key(const Problem& problem);

  template <class Integer>
    requires std::is_integral_v<Integer> || std::is_enum_v<Integer>
  void add(Integer value) {
    words_[size_++] = static_cast<std::uint64_t>(value);
  }

  void add(const Dims& dims) {
    add(dims.size());
    for (const std::int64_t value : dims) add(value);
  }

  void add(Activation activation) {
    add(activation.kind());
    // Adding 0 turns -0 into 0, which it equals.
    add(std::bit_cast<std::uint64_t>(activation.parameter() + 0.0));
  }

  /// A struct gives `fields()`, from a structured binding, so that none can be left out.
  template <class Struct>
    requires requires(const Struct& value) { value.fields(); }
  void add(const Struct& value) {
    std::apply([&](const auto&... fields) { (add(fields), ...); }, value.fields());
  }

  void add_array(DType dtype, bool conjugate, std::size_t alignment, const Dims& shape,
                 const Dims& strides) {
    add(std::min<std::size_t>(alignment, vector_bytes) | (static_cast<unsigned>(dtype) << 8U) |
        (static_cast<unsigned>(shape.size()) << 16U) | (conjugate ? 1U << 24U : 0) | (1U << 25U));
    const std::int64_t* stride = strides.begin();
    for (const std::int64_t size : shape) {
      add(size);
      add(*stride++);
    }
  }

  /// Null is an absent operand.
  void add_view(const ConstView* view) {
    if (view == nullptr) return add(0);
    add_array(view->dtype(), view->is_conjugate(), view->layout().alignment(), view->shape(),
              view->strides());
  }

  std::span<const std::uint64_t> words() const { return {words_.data(), size_}; }
  std::uint64_t hash() const {
    // Most words fit 32 bits, so two share a multiplication. Those do not wait for one another.
    std::uint64_t hash = size_ % 2 == 0 ? 0 : words_[size_ - 1];
    for (std::uint32_t i = 0; i + 1 < size_; i += 2) {
      const std::uint64_t pair = words_[i] + std::rotl(words_[i + 1], 32);
      hash = std::rotl(hash, 23) + (pair * 0x9e3779b97f4a7c15U);
    }
    return hash;
  }

 private:
  /// A dozen lists of the highest rank, and as many other attributes.
  static constexpr std::size_t most_attribute_words = 128;
  std::array<std::uint64_t, (max_operands * (1 + (2 * max_rank))) + most_attribute_words> words_;
  /// Not of the words' type, so that it cannot alias them and stays in a register.
  std::uint32_t size_ = 0;
};

}  // namespace gemmet::detail
