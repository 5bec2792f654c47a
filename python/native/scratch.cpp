#include "scratch.hpp"

#include "options.hpp"

namespace gemmet::python {
namespace {

template <class Work>
auto with_gil(const Work& work) {
  struct Gil {
    Gil() = default;
    Gil(const Gil&) = delete;
    Gil& operator=(const Gil&) = delete;
    ~Gil() { PyGILState_Release(state); }
    PyGILState_STATE state = outliving_python(PyGILState_Ensure);
  };
  const Gil gil;
  return outliving_python(work);
}

}  // namespace

FrameworkMemory::FrameworkMemory(const nb::object& adapter)
    : allocate(adapter.attr("allocate")),
      out_of_memory(adapter.attr("out_of_memory")),
      serves_capture(adapter.attr("serves_capture")) {}

template <class Work>
auto FrameworkPool::call_framework(const Work& work) const {
  return with_gil([&] {
    try {
      auto result = work(backend_.device().index());
      // PyTorch's device guard goes back to the device that it believes was current.
      backend_.enter();
      return result;
    } catch (const nb::python_error& error) {
      if (!error.matches(memory_.out_of_memory)) throw;
      backend_.enter();
      throw OutOfMemory(nb::str(error.value()).c_str());
    }
  });
}

std::shared_ptr<std::byte> FrameworkPool::borrow(std::size_t bytes) {
  return call_framework([&](int device) {
    nb::object block = memory_.allocate(bytes, device);
    void* const address = address_in(nb::object{block[1]});
    if (reinterpret_cast<std::uintptr_t>(address) % Allocator::alignment != 0) {
      refuse("allocator", "returned a block that is not aligned to " +
                              std::to_string(Allocator::alignment) + " bytes");
    }
    const auto give_back = [owner = block.release()](std::byte* /*address*/) {
      with_gil([owner] { owner.dec_ref(); });
    };
    return std::shared_ptr<std::byte>{static_cast<std::byte*>(address), give_back};
  });
}

bool FrameworkPool::serves_capture(std::uint64_t id) {
  return call_framework([&](int device) {
    if (memory_.last_answer && memory_.last_answer->first == id) return memory_.last_answer->second;
    const bool serves = memory_.serves_capture(device).ptr() == Py_True;
    memory_.last_answer = {id, serves};
    return serves;
  });
}

}  // namespace gemmet::python
