#pragma once

// The inline PTX behind wgmma.cuh. An asm statement must spell out each accumulator, and its shape
// and types must be literals, so macros assemble it. They use the enclosing function's `d` (the
// accumulators), `Count`, `a`, `b` and `accumulate`.

#define GEMMET_OPERANDS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define GEMMET_OPERANDS_32 \
  GEMMET_OPERANDS_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define GEMMET_OPERANDS_64                                                           \
  GEMMET_OPERANDS_32                                                                 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define GEMMET_OPERANDS_96                                                           \
  GEMMET_OPERANDS_64                                                                 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define GEMMET_OPERANDS_128                          \
  GEMMET_OPERANDS_96                                 \
  ", %96, %97, %98, %99, %100, %101, %102, %103"     \
  ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"

#define GEMMET_BIND_4(as, i) as(d[i]), as(d[(i) + 1]), as(d[(i) + 2]), as(d[(i) + 3])
#define GEMMET_BIND_16(as, i)                                                   \
  GEMMET_BIND_4(as, i), GEMMET_BIND_4(as, (i) + 4), GEMMET_BIND_4(as, (i) + 8), \
      GEMMET_BIND_4(as, (i) + 12)
#define GEMMET_BIND_32(as, i) GEMMET_BIND_16(as, i), GEMMET_BIND_16(as, (i) + 16)
#define GEMMET_BIND_64(as, i) GEMMET_BIND_32(as, i), GEMMET_BIND_32(as, (i) + 32)

// Operand A in each form: its text, given the numbers that it may use, and its constraints.
#define GEMMET_SS_TEXT(a0, a1, a2, a3) "%" #a0
#define GEMMET_SS_BIND "l"(a)
#define GEMMET_RS_TEXT(a0, a1, a2, a3) "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}"
#define GEMMET_RS_BIND "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

// The operands are numbered in this order: `count` accumulators, b, accumulate (p), and a.
#define GEMMET_WGMMA_N(form, types, options, n, count, p, a0, a1, a2, a3, ...)            \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %" #p                                       \
               ", 0;\n"                                                                   \
               "wgmma.mma_async.sync.aligned.m64n" #n types " {" GEMMET_OPERANDS_##count  \
               "}, " GEMMET_##form##_TEXT(a0, a1, a2, a3) ", %" #count ", p" options ";}" \
               : __VA_ARGS__                                                              \
               : "l"(b), "r"(int{accumulate}), GEMMET_##form##_BIND)

/// `form` is SS or RS, `options` are the immediates that end the instruction, and `as` is the
/// accumulators' constraint.
#define GEMMET_WGMMA(form, types, options, as)                                                     \
  if constexpr (Count == 16) {                                                                     \
    GEMMET_WGMMA_N(form, types, options, 32, 16, 17, 18, 19, 20, 21, GEMMET_BIND_16(as, 0));       \
  } else if constexpr (Count == 32) {                                                              \
    GEMMET_WGMMA_N(form, types, options, 64, 32, 33, 34, 35, 36, 37, GEMMET_BIND_32(as, 0));       \
  } else if constexpr (Count == 64) {                                                              \
    GEMMET_WGMMA_N(form, types, options, 128, 64, 65, 66, 67, 68, 69, GEMMET_BIND_64(as, 0));      \
  } else if constexpr (Count == 96) {                                                              \
    GEMMET_WGMMA_N(form, types, options, 192, 96, 97, 98, 99, 100, 101, GEMMET_BIND_64(as, 0),     \
                   GEMMET_BIND_32(as, 64));                                                        \
  } else {                                                                                         \
    static_assert(Count == 128, "n is 32, 64, 128, 192 or 256");                                   \
    GEMMET_WGMMA_N(form, types, options, 256, 128, 129, 130, 131, 132, 133, GEMMET_BIND_64(as, 0), \
                   GEMMET_BIND_64(as, 64));                                                        \
  }

/// `transposes` has a 1 for each operand in shared memory that is MN-major, and else a 0.
#define GEMMET_WGMMA_16_BIT(form, dtype, transposes)                     \
  if constexpr (dtype == DType::f16) {                                   \
    GEMMET_WGMMA(form, "k16.f32.f16.f16", ", 1, 1, " transposes, "+f")   \
  } else {                                                               \
    GEMMET_WGMMA(form, "k16.f32.bf16.bf16", ", 1, 1, " transposes, "+f") \
  }

#define GEMMET_WGMMA_8_BIT(form, a_dtype, b_dtype)                               \
  if constexpr (a_dtype == DType::i8) {                                          \
    GEMMET_WGMMA(form, "k32.s32.s8.s8", "", "+r")                                \
  } else if constexpr (a_dtype == DType::f8_e4m3 && b_dtype == DType::f8_e4m3) { \
    GEMMET_WGMMA(form, "k32.f32.e4m3.e4m3", ", 1, 1", "+f")                      \
  } else if constexpr (a_dtype == DType::f8_e4m3) {                              \
    GEMMET_WGMMA(form, "k32.f32.e4m3.e5m2", ", 1, 1", "+f")                      \
  } else if constexpr (b_dtype == DType::f8_e4m3) {                              \
    GEMMET_WGMMA(form, "k32.f32.e5m2.e4m3", ", 1, 1", "+f")                      \
  } else {                                                                       \
    GEMMET_WGMMA(form, "k32.f32.e5m2.e5m2", ", 1, 1", "+f")                      \
  }
