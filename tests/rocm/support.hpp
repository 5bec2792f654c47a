#pragma once

#include <gemmet/vendor/hip_memory.hpp>
#include <gemmet/vendor/rocblas.hpp>

#include "support/device_test.hpp"
#include "vendor/hip_api.hpp"

namespace gemmet::test {

namespace hip = vendor::hip;
namespace rocblas = vendor::rocblas;

/// A function of the loaded HIP that gemmet does not call, or null.
template <class Function>
Function* hip_symbol(const char* name) {
  return reinterpret_cast<Function*>(hip::api().library.find(name));
}

inline bool is_stand_in() { return hip::api().library.find("stand_in_reach") != nullptr; }

/// Captures what `enqueue` puts on a stream, drops the graph, and says whether that went well.
inline bool captures(void* stream, const std::function<void()>& enqueue) {
  void* graph = nullptr;
  EXPECT_EQ(hip_symbol<int(void*, int)>("hipStreamBeginCapture")(stream, 0), 0);
  EXPECT_NO_THROW(enqueue());
  const int status = hip_symbol<int(void*, void**)>("hipStreamEndCapture")(stream, &graph);
  if (graph != nullptr) hip_symbol<int(void*)>("hipGraphDestroy")(graph);
  return status == 0;
}

/// A stream, and a handle on it.
class WithHandle : public RocmTest {
 protected:
  void SetUp() override {
    RocmTest::SetUp();
    if (!IsSkipped() && !HasFatalFailure()) handle_.emplace(hip::Stream{});
  }
  rocblas::Handle& handle() { return *handle_; }

  template <class T>
  hip::DeviceBuffer<T> buffer(const std::vector<T>& values) {
    hip::DeviceBuffer<T> result{values.size()};
    hip::upload(values, result, handle().stream());
    handle().stream().synchronize();
    return result;
  }

  template <class T>
  std::vector<T> read(const vendor::ConstSpan<T>& source) {
    std::vector<T> values(source.size());
    hip::download(source, values, handle().stream());
    handle().stream().synchronize();
    return values;
  }

 private:
  std::optional<rocblas::Handle> handle_;
};

}  // namespace gemmet::test
