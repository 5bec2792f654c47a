#pragma once

// How a family declares its operands. It writes a struct template with one member an operand, so
// that the same names serve for layouts, pointers, views and strides:
//
//   template <class T>
//   struct PoolOperands {
//     T x{};
//     T out{};
//     static constexpr auto declaration() {
//       return std::array{declare(&PoolOperands::x, "x", Use::read),
//                         declare(&PoolOperands::out, "out", Use::written)};
//     }
//   };

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace gemmet::detail {

inline constexpr std::size_t max_operands = 20;

enum class Use : std::uint16_t {
  read = 1U << 0U,
  written = 1U << 1U,
  optional = 1U << 2U,
  /// It holds i32 or i64 indices.
  indices = 1U << 3U,
  /// It may be the output itself: the same memory, dtype, strides and conjugation.
  in_place = 1U << 4U,
  /// In place, it may also be the output's conjugate.
  conjugate_in_place = 1U << 5U,
  /// A later output that an `in_place` input may be, as it may be the first.
  overwrites = 1U << 6U,
  /// It is dout, the gradient that a backward pass starts from. Any output may then be absent.
  upstream = 1U << 7U,
  /// A parameter's gradient, which is added to if the problem's `accumulate` says so.
  accumulates = 1U << 8U,
};

constexpr Use operator|(Use left, Use right) {
  return static_cast<Use>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

/// The part that one operand plays in its family.
struct Role {
  /// As the API and its messages spell it.
  std::string_view name;
  Use use;
  /// As tuning stores and recorded calls spell it.
  std::string_view stored_name;

  constexpr bool is(Use flag) const {
    return (static_cast<unsigned>(use) & static_cast<unsigned>(flag)) != 0;
  }
};

template <class Member>
struct Declared {
  Member member;
  Role role;
};

template <class Member>
constexpr Declared<Member> declare(Member member, std::string_view name, Use use,
                                   std::string_view stored_name = {}) {
  return {member, {name, use, stored_name.empty() ? name : stored_name}};
}

template <template <class> class Operands>
inline constexpr std::size_t declared_count = Operands<char>::declaration().size();

template <template <class> class Operands>
inline constexpr auto roles_of = [] {
  static_assert(sizeof(Operands<char>) == declared_count<Operands>, "an operand is not declared");
  static_assert(declared_count<Operands> <= max_operands);
  std::array<Role, declared_count<Operands>> roles{};
  for (std::size_t i = 0; i < roles.size(); ++i) roles[i] = Operands<char>::declaration()[i].role;
  return roles;
}();

template <template <class> class Operands, class T>
inline constexpr auto members_of = [] {
  std::array<T Operands<T>::*, declared_count<Operands>> members{};
  for (std::size_t i = 0; i < members.size(); ++i) {
    members[i] = Operands<T>::declaration()[i].member;
  }
  return members;
}();

/// The operand at a position in the declaration.
template <template <class> class Operands, class T>
constexpr T& operand_at(Operands<T>& operands, std::size_t position) {
  return operands.*members_of<Operands, T>[position];
}

template <template <class> class Operands, class T>
constexpr const T& operand_at(const Operands<T>& operands, std::size_t position) {
  return operands.*members_of<Operands, T>[position];
}

/// In the order of the declaration.
template <template <class> class Operands, class T>
constexpr std::array<T, declared_count<Operands>> to_array(const Operands<T>& operands) {
  std::array<T, declared_count<Operands>> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = operand_at(operands, i);
  return values;
}

/// The same names, each with `function` of its operand.
template <template <class> class Operands, class T, class Function>
constexpr auto map_operands(const Operands<T>& operands, const Function& function) {
  Operands<std::invoke_result_t<Function, const T&>> results;
  for (std::size_t i = 0; i < declared_count<Operands>; ++i) {
    operand_at(results, i) = function(operand_at(operands, i));
  }
  return results;
}

}  // namespace gemmet::detail
