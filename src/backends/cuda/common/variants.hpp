#pragma once

// For a kernel whose variants are its tilings. Each has a `name()`, and the best comes first.

#include <algorithm>
#include <string>
#include <vector>

#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// The one that the planner names, or else the first. Null if there is none.
template <class Tiling>
const Tiling* chosen_tiling(const std::vector<Tiling>& tilings, const Planner& planner) {
  const auto found = planner.variant().empty()
                         ? tilings.begin()
                         : std::ranges::find(tilings, planner.variant(), &Tiling::name);
  return found == tilings.end() ? nullptr : &*found;
}

/// The names of the best `most_tried`, but for the first, which is the candidate's own plan.
template <class Tiling>
std::vector<std::string> other_tilings(const std::vector<Tiling>& tilings,
                                       std::size_t most_tried = SIZE_MAX) {
  std::vector<std::string> names;
  for (std::size_t i = 1; i < std::min(tilings.size(), most_tried); ++i) {
    names.push_back(tilings[i].name());
  }
  return names;
}

}  // namespace gemmet::detail::cuda
