#pragma once

#include <cstdint>
#include <gemmet/layout.hpp>

namespace gemmet::detail {

/// The general question is NP-hard, so a search of bounded length may end `undecided`.
/// Slices, transposes and blocks of any ordinary array are settled in a few steps.
enum class Overlap : std::uint8_t { no, yes, undecided };

/// Whether two arrays, given by their first elements, share a byte.
Overlap overlap_between(const void* first, const Layout& first_layout, const void* second,
                        const Layout& second_layout);

/// Whether two different indices of an array name one element.
Overlap overlap_within(const Layout& layout);

/// Whether two layouts have one dtype and shape, and map every index to the same offset.
bool same_placement(const Layout& first, const Layout& second);

}  // namespace gemmet::detail
