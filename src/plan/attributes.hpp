#pragma once

#include <concepts>
#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/dims.hpp>
#include <span>
#include <string_view>
#include <type_traits>

namespace gemmet::detail {

/// An enum's spellings, by value.
using Spellings = std::span<const std::string_view>;

/// What a family declares its attributes to. Hashing, printing and parsing are each one of these.
/// Only the parser changes a value, so the others may visit a problem that threads share.
class AttributeVisitor {
 public:
  AttributeVisitor() = default;
  AttributeVisitor(const AttributeVisitor&) = delete;
  AttributeVisitor& operator=(const AttributeVisitor&) = delete;
  virtual ~AttributeVisitor() = default;

  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  void operator()(std::string_view name, Integer& value) {
    auto wide =
        static_cast<std::conditional_t<std::is_signed_v<Integer>, std::int64_t, std::uint64_t>>(
            value);
    visit(name, wide);
    update(value, wide);
  }

  template <class Enum>
  void operator()(std::string_view name, Enum& value, Spellings spellings) {
    auto index = static_cast<std::size_t>(value);
    visit(name, index, spellings);
    update(value, index);
  }

  void operator()(std::string_view name, bool& value) {
    static constexpr std::array<std::string_view, 2> digits{"0", "1"};
    (*this)(name, value, digits);
  }

  void operator()(std::string_view name, Dims& value) { visit(name, value); }
  void operator()(std::string_view name, Activation& value) { visit(name, value); }

 private:
  template <class T, class Wide>
  static void update(T& value, Wide visited) {
    if (value != static_cast<T>(visited)) value = static_cast<T>(visited);
  }

  virtual void visit(std::string_view name, std::int64_t& value) = 0;
  virtual void visit(std::string_view name, std::uint64_t& value) = 0;
  virtual void visit(std::string_view name, std::size_t& index, Spellings spellings) = 0;
  virtual void visit(std::string_view name, Dims& value) = 0;
  virtual void visit(std::string_view name, Activation& value) = 0;
};

}  // namespace gemmet::detail
