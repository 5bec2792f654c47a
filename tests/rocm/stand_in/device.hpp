#pragma once

// What the stand-in for HIP offers beside HIP's own functions. Its device addresses cannot be
// followed on the host, so code that does so crashes.

#include <cstddef>

extern "C" {

/// ROCm's major version: 5, 6 or 7.
extern const int stand_in_release;

bool stand_in_is_device_address(const void* address);
/// The host's memory behind an address, or null unless the bytes from `begin` to `end` away from it
/// lie in one allocation of the current device.
std::byte* stand_in_reach(const void* address, std::ptrdiff_t begin, std::ptrdiff_t end);
/// From GEMMET_TEST_AMD_DEVICES, a list such as "gfx90a,gfx1036". Null if there is no such device.
const char* stand_in_architecture(int device);

int hipGetDevice(int* device);
int hipMalloc(void** block, std::size_t bytes);
int hipFree(void* block);
int hipStreamSynchronize(void* stream);
}
