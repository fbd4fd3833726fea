// CUDA's scalar mathematics and integer intrinsics. The fast variants are exact here.
#pragma once

#define UNARY(name)                                            \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                        \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(sqrt) UNARY(fabs) UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(sin)
UNARY(cos) UNARY(tan) UNARY(atan) UNARY(acos) UNARY(tanh) UNARY(floor) UNARY(ceil) UNARY(rint)
UNARY(round) UNARY(trunc) UNARY(cbrt)
BINARY(copysign) BINARY(hypot) BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(nextafter)
#undef UNARY
#undef BINARY

#define REAL(T, f)                                                                 \
  inline T fmin##f(T x, T y) { return x < y || y != y ? x : y; }                   \
  inline T fmax##f(T x, T y) { return x > y || y != y ? x : y; }                   \
  inline T fma##f(T x, T y, T z) { return __builtin_fma##f(x, y, z); }             \
  inline T rsqrt##f(T x) { return 1 / sqrt(x); }                                   \
  inline T ldexp##f(T x, int power) { return __builtin_ldexp##f(x, power); }       \
  inline T scalbn##f(T x, int power) { return __builtin_ldexp##f(x, power); }      \
  inline T frexp##f(T x, int* power) { return __builtin_frexp##f(x, power); }      \
  inline int ilogb##f(T x) { return __builtin_ilogb##f(x); }                       \
  inline T min(T x, T y) { return fmin##f(x, y); }                                 \
  inline T max(T x, T y) { return fmax##f(x, y); }                                 \
  inline T abs(T x) { return fabs(x); }                                            \
  inline bool isnan(T x) { return x != x; }                                        \
  inline bool isinf(T x) { return __builtin_isinf(x); }                            \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }                      \
  inline bool signbit(T x) { return __builtin_signbit(x); }
REAL(float, f) REAL(double, )
#undef REAL

template <typename A, typename B>
auto min(A a, B b) -> decltype(a + b) { return a < b ? a : b; }
template <typename A, typename B>
auto max(A a, B b) -> decltype(a + b) { return a > b ? a : b; }
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }

// Hides a value from the optimiser, so that it cannot be fused into a neighbouring operation.
template <typename T>
T rounded(T x) {
  asm("" : "+x"(x));
  return x;
}
inline float __fadd_rn(float x, float y) { return rounded(x) + rounded(y); }
inline float __fsub_rn(float x, float y) { return rounded(x) - rounded(y); }
inline float __fmul_rn(float x, float y) { return rounded(x * y); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * 0 : x / y; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrt(double(x)); }
inline double __drcp_rn(double x) { return 1 / x; }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

#define SAME_BITS(name, From, To) inline To name(From x) { return __builtin_bit_cast(To, x); }
SAME_BITS(__float_as_int, float, int) SAME_BITS(__float_as_uint, float, unsigned)
SAME_BITS(__int_as_float, int, float) SAME_BITS(__uint_as_float, unsigned, float)
SAME_BITS(__double_as_longlong, double, long long) SAME_BITS(__longlong_as_double, long long, double)
#undef SAME_BITS

inline int __float2int_rz(float x) { return x != x ? 0 : fmin(fmax(double(x), -0x1p31), 0x1p31 - 1); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline long long __float2ll_rn(float x) { return rintf(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline double __hiloint2double(unsigned high, unsigned low) {
  return __longlong_as_double(static_cast<unsigned long long>(high) << 32 | low);
}
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) >> (shift & 31);
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) << (shift & 31) >> 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = 1ull * high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
