#include "plan/queue.hpp"

#include "core/errors.hpp"

namespace gemmet::detail {

void throw_under_capture(std::string_view action) {
  throw Unsupported(fmt::format(
      "cannot {} while the stream is being captured; the capture is unharmed. Do that beforehand. "
      "A call's plan and handles are made when it first runs with the same options, on any stream",
      action));
}

}  // namespace gemmet::detail
