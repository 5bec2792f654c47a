#pragma once

// The stand-in for rocBLAS spells AMD's numbers for itself, and shares none with gemmet.

#include <cstddef>
#include <cstdint>

namespace stand_in {

enum Status : int {
  success = 0,
  invalid_handle = 1,
  not_implemented = 2,
  invalid_pointer = 3,
  invalid_size = 4,
  memory_error = 5,
  internal_error = 6,
  size_query_mismatch = 8,
  size_increased = 9,
  size_unchanged = 10,
  invalid_value = 11,
};

enum class Owner : std::uint8_t { rocblas, user_size, user_workspace };

struct Handle {
  /// Sees to `bytes` of device memory, and overwrites them as a kernel would.
  Status take_memory(std::size_t bytes);
  Status free_memory();

  int device = 0;
  void* stream = nullptr;
  int pointer_mode = 0;
  int atomics_mode = 0;
  int performance_metric = 0;
  int math_mode = 0;
  Owner owner = Owner::rocblas;
  void* memory = nullptr;
  std::size_t memory_bytes = 0;
  bool is_query = false;
  std::size_t queried_bytes = 0;
};

}  // namespace stand_in
