#pragma once

#include <gemmet/export.hpp>
#include <memory>
#include <stdexcept>
#include <string>

namespace gemmet {

/// One for each class of Error, for callers that turn exceptions into codes.
enum class ErrorCode {
  invalid_argument = 1,
  unsupported = 2,
  unavailable = 3,
  out_of_memory = 4,
  vendor_failure = 5,
};

/// The base of every exception that gemmet throws.
class GEMMET_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

/// The call is wrong. The message starts with the argument's name, and nothing was written.
class GEMMET_API InvalidArgument : public Error {
 public:
  explicit InvalidArgument(const std::string& message)
      : Error(ErrorCode::invalid_argument, message) {}
};

/// The call is well formed, but cannot run on this device or at this moment.
class GEMMET_API Unsupported : public Error {
 public:
  explicit Unsupported(const std::string& message) : Error(ErrorCode::unsupported, message) {}
};

/// A device, driver or library is missing.
class GEMMET_API Unavailable : public Error {
 public:
  explicit Unavailable(const std::string& message) : Error(ErrorCode::unavailable, message) {}
};

/// An allocation failed. The Context stays usable.
class GEMMET_API OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& message) : Error(ErrorCode::out_of_memory, message) {}
};

/// A vendor's library reported a failure.
class GEMMET_API VendorError : public Error {
 public:
  VendorError(const std::string& call, int status, const std::string& reason);

  /// The vendor function that failed.
  const std::string& call() const noexcept { return text_->call; }
  /// The status that it returned, in the vendor's own numbering.
  int status() const noexcept { return status_; }
  /// The vendor's explanation.
  const std::string& reason() const noexcept { return text_->reason; }

 private:
  struct Text {
    std::string call;
    std::string reason;
  };
  std::shared_ptr<const Text> text_;  // Shared, so that copying the exception cannot throw.
  int status_;
};

}  // namespace gemmet
