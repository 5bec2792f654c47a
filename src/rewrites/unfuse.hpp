#pragma once

#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether a back end's vendor takes all of a problem's epilogue, as far as is known beforehand.
using Fuses = bool (*)(const Problem&);

/// Runs what the vendor cannot fuse as one more pass. An activation is applied in out itself, and
/// so is a bias if out holds the sums unrounded. For more than that, the pass reads an unrounded
/// result from scratch.
Offer unfuse(const Problem& problem, const Planner& planner, Fuses fuses);

/// Whether `unfuse` works in out itself, with no scratch.
bool unfuses_in_place(const Problem& problem, Fuses fuses);

}  // namespace gemmet::detail
