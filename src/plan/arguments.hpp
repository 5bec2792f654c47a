#pragma once

// What a Problem leaves out, and each run is given.

#include <array>
#include <cstddef>
#include <cstring>
#include <optional>
#include <type_traits>

#include "plan/declaration.hpp"

namespace gemmet::detail {

/// What the runtime gives a plan of any family.
struct Resources {
  /// Plan::workspace_bytes() of scratch, aligned as an Allocator's block is.
  std::byte* workspace = nullptr;
  /// A 32-bit word on the device that is 0 between runs, if the plan asks for it.
  std::byte* counter = nullptr;
  /// What Plan::prepare made of the operand at position `prepared_operand`, if anything.
  std::byte* prepared = nullptr;
  std::optional<std::size_t> prepared_operand = std::nullopt;
  /// Whether the plan may overlap the copy that was enqueued just before it.
  bool is_independent = false;
  /// Whether the next plan may overlap this one.
  bool precedes_independent = false;
};

/// Some family's Values.
class AnyValues {
 public:
  AnyValues() = default;
  template <class Values>
  explicit AnyValues(const Values& values) {
    set(values);
  }

  template <class Values>
  void set(const Values& values) {
    static_assert(std::is_trivially_copyable_v<Values> && sizeof values <= sizeof bytes_);
    if constexpr (!std::is_empty_v<Values>) std::memcpy(bytes_.data(), &values, sizeof values);
  }

  template <class Values>
  Values as() const {
    Values values;
    if constexpr (!std::is_empty_v<Values>) {
      std::memcpy(static_cast<void*>(&values), bytes_.data(), sizeof values);
    }
    return values;
  }

 private:
  alignas(16) std::array<std::byte, 64> bytes_{};
};

/// For generic code: the runtime, recipes and the tuner.
struct AnyArguments : Resources {
  /// Each operand's first element, by position. An absent or empty operand's is null.
  std::array<std::byte*, max_operands> data{};
  AnyValues values;
};

/// The same for the plans of one family, by name: `arguments.data.out`, `arguments.alpha`.
template <class P>
struct ArgumentsFor : Resources, P::Values {
  ArgumentsFor() = default;
  explicit ArgumentsFor(const AnyArguments& any)
      : Resources(any), P::Values(any.values.as<typename P::Values>()) {
    for (std::size_t i = 0; i < P::declared_family.roles.size(); ++i) {
      operand_at(data, i) = any.data[i];
    }
  }

  AnyArguments erased() const {
    AnyArguments any{{*this}, {}, AnyValues{static_cast<const P::Values&>(*this)}};
    for (std::size_t i = 0; i < P::declared_family.roles.size(); ++i) {
      any.data[i] = operand_at(data, i);
    }
    return any;
  }

  typename P::template Operands<std::byte*> data;
};

}  // namespace gemmet::detail
