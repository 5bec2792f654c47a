#pragma once

namespace gemmet::detail {

/// Whether this thread's calls may plan a new problem under capture, where they would else be
/// refused. It is for a caller that stands in for a library which needs no warm-up of that call.
bool& plans_under_capture();

}  // namespace gemmet::detail
