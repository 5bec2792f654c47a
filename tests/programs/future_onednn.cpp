// A library that claims to be a oneDNN from the far future, for the loader to refuse.

#include <array>

extern "C" const int* dnnl_version() {
  static constexpr std::array<int, 8> version{99};
  return version.data();
}
