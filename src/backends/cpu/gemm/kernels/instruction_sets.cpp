#include "backends/cpu/gemm/kernels/instruction_sets.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "backends/cpu/common/simd.hpp"
#include "core/fork_guard.hpp"

namespace gemmet::detail::cpu {

#ifdef __x86_64__

namespace {

bool has_avx512_core() {
  return has_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}

bool enables_amx() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  const ForkGuard guard;
  static const bool is_enabled = __builtin_cpu_supports("amx-bf16") &&
                                 __builtin_cpu_supports("amx-int8") &&
                                 syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return is_enabled;
}

}  // namespace

bool has(InstructionSet set) {
  switch (set) {
    case InstructionSet::avx2: return has_avx2();
    case InstructionSet::avx512: return has_avx512_core();
    case InstructionSet::avx512_vnni:
      return has_avx512_core() && __builtin_cpu_supports("avx512vnni");
    case InstructionSet::avx512_bf16:
      return has_avx512_core() && __builtin_cpu_supports("avx512bf16");
    default: return has_avx512_core() && enables_amx();
  }
}

#else

bool has(InstructionSet /*set*/) { return false; }

#endif

std::int64_t l2_bytes() {
  const ForkGuard guard;
  // A virtual machine may report nothing, or a cache that several cores share.
  static const std::int64_t bytes =
      std::clamp<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace gemmet::detail::cpu
