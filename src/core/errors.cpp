#include "core/errors.hpp"

namespace gemmet {

VendorError::VendorError(const std::string& call, int status, const std::string& reason)
    : Error(ErrorCode::vendor_failure,
            fmt::format("{} failed with status {}: {}", call, status, reason)),
      text_(std::make_shared<const Text>(Text{call, reason})),
      status_(status) {}

}  // namespace gemmet
