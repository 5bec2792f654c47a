#pragma once

#include <cstdint>

namespace gemmet::detail::cpu {

/// What the GEMM kernels are written for. Each but AMX includes those before it.
enum class InstructionSet : std::uint8_t { avx2, avx512, avx512_vnni, avx512_bf16, amx };

/// Whether this process may use it. Asking for AMX has Linux enable its registers.
bool has(InstructionSet set);

/// The size of one core's L2 cache.
std::int64_t l2_bytes();

}  // namespace gemmet::detail::cpu
