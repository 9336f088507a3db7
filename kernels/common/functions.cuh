// The operations of an expression, named as in primdesc/ir/expression.py. The generated `evaluate` calls them.
#pragma once

#include "common/convert.cuh"
#include "ptx/scalar.cuh"

namespace op {

DEVICE f32 larger(f32 a, f32 b) { return ptx::max_or_nan(a, b); }
DEVICE f32 smaller(f32 a, f32 b) { return ptx::min_or_nan(a, b); }
DEVICE f64 larger(f64 a, f64 b) { return a > b || a != a ? a : b; }
DEVICE f64 smaller(f64 a, f64 b) { return a < b || a != a ? a : b; }
DEVICE s64 larger(s64 a, s64 b) { return a > b ? a : b; }
DEVICE s64 smaller(s64 a, s64 b) { return a < b ? a : b; }

// `c0 + c1 * x + c2 * x * x + ...`
template <typename... Rest> DEVICE f32 polynomial(f32 x, f32 c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) return c0;
  else return fma(polynomial(x, rest...), x, c0);
}

// Functions built on these are good to a few ulp in f32, times the size of the exponent, and flush subnormals.
constexpr f32 log2_e = 1.44269504088896340736f;
DEVICE f32 exp_of_product(f32 x, f32 factor) { return ptx::power_of_two(x * (factor * log2_e)); }
DEVICE f64 exp_of_product(f64 x, f64 factor) { return ::exp(x * factor); }
DEVICE f32 inverse(f32 x) { return ptx::reciprocal(x); }
DEVICE f64 inverse(f64 x) { return 1 / x; }

template <typename T> DEVICE T sigmoid(T x, T factor = 1) { return inverse(1 + exp_of_product(x, -factor)); }

// log(1 + exp(x)), in a form that does not overflow.
template <typename T> DEVICE T softplus(T x) { return larger(x, T(0)) + ::log1p(::exp(-::fabs(x))); }

// The normal distribution: exp(-x * x / 2), and the probability of more than `x`, which is 0 or more.
template <typename T> DEVICE T bell(T x) { return exp_of_product(x * x, T(-0.5)); }
DEVICE f64 normal_tail(f64 x) { return ::erfc(x * 0.70710678118654752440) / 2; }
DEVICE f32 normal_tail(f32 x) {  // a minimax fit, within 1e-7 and within 4e-4 of itself
  const f32 t = inverse(fma(x, 0.285f, 1.0f));
  const f32 ratio =
      polynomial(t, 0.115795131f, 0.0897438301f, 0.210387427f, -0.1485932f, 0.328276473f, -0.0956096272f);
  return bell(x) * t * ratio;
}

// The gate of gelu_tanh is the sigmoid of `x * (gelu_linear + gelu_cubic * x * x)`.
template <typename T> constexpr T gelu_linear = 1.59576912160573071176;
template <typename T> constexpr T gelu_cubic = 1.59576912160573071176 * 0.044715;

template <typename T> DEVICE T gelu_gate(T x) { return sigmoid(x * fma(x * x, gelu_cubic<T>, gelu_linear<T>)); }

// Beyond 30, the gates of GELU and mish round to 1, and GELU's slope on the other side is far below any rounding.
template <typename T> constexpr T saturation = 30;

template <typename T> DEVICE T gelu_erf(T x, T, T) {
  const T tail = normal_tail(::fabs(x));
  return x * (x > 0 ? 1 - tail : tail);
}

template <typename T> DEVICE T gelu_erf_slope(T x, T, T) {
  const T distance = smaller(::fabs(x), saturation<T>);
  const T on_left = fma(distance * T(-0.39894228040143267794), bell(distance), normal_tail(distance));
  return x > 0 ? 1 - on_left : on_left;
}

template <typename T> DEVICE T gelu_tanh_slope(T x, T, T) {
  const T left = -smaller(::fabs(x), saturation<T>);
  const T gate = gelu_gate(left);
  const T inner_slope = fma(left * left, 3 * gelu_cubic<T>, gelu_linear<T>);
  const T on_left = fma(fma(-gate, gate, gate), left * inner_slope, gate);
  return x > 0 ? 1 - on_left : on_left;
}

// With e = exp(x) and n = e * (e + 2), tanh(softplus(x)) is n / (n + 2).
template <typename T> DEVICE T mish(T x, T, T) {
  const T e = exp_of_product(smaller(x, saturation<T>), T(1));
  return x * (e * (e + 2) * inverse(fma(e, e + 2, T(2))));
}

template <typename T> DEVICE T mish_slope(T x, T, T) {
  const T held = smaller(x, saturation<T>);
  const T e = exp_of_product(held, T(1));
  const T r = inverse(fma(e, e + 2, T(2)));
  return fma(held * (e * r), fma(e, T(4), T(4)) * r, (e * r) * (e + 2));
}

#define ELTWISE(name, expression) \
  template <typename T> DEVICE T name(T x, [[maybe_unused]] T alpha, [[maybe_unused]] T beta) { return expression; }

ELTWISE(abs, ::fabs(x))
ELTWISE(ceil, ::ceil(x))
ELTWISE(clip, smaller(larger(x, alpha), beta))
ELTWISE(clip_v2, clip(x, alpha, beta))
ELTWISE(constant, (void(x), alpha))
ELTWISE(cos, ::cos(x))
ELTWISE(elu, x > 0 ? x : alpha * ::expm1(x))
ELTWISE(erf, ::erf(x))
ELTWISE(exp, ::exp(x))
ELTWISE(expm1, ::expm1(x))
ELTWISE(floor, ::floor(x))
ELTWISE(gelu_tanh, x * gelu_gate(x))
ELTWISE(hardsigmoid, clip(alpha * x + beta, T(0), T(1)))
ELTWISE(hardswish, x * hardsigmoid(x, alpha, beta))
ELTWISE(leaky_relu, x > 0 ? x : alpha * x)  // relu whose alpha is not 0
ELTWISE(linear, alpha * x + beta)
ELTWISE(log, ::log(x))
ELTWISE(log1p, ::log1p(x))
ELTWISE(logistic, sigmoid(x))
ELTWISE(nonzero, x != 0)
ELTWISE(pow, alpha * ::pow(x, beta))
ELTWISE(reciprocal, 1 / x)
ELTWISE(relu, larger(x, T(0)))
ELTWISE(round, ::rint(x))
ELTWISE(rsqrt, 1 / ::sqrt(x))
ELTWISE(sign, x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x)
ELTWISE(sin, ::sin(x))
ELTWISE(soft_relu, softplus(alpha * x) / alpha)
ELTWISE(sqrt, ::sqrt(x))
ELTWISE(square, x * x)
ELTWISE(swish, x * sigmoid(x, alpha))
ELTWISE(tanh, ::tanh(x))
ELTWISE(trunc, ::trunc(x))

#define BINARY(name, expression) \
  template <typename T> DEVICE T name(T x, T y) { return expression; }

BINARY(add, x + y)
BINARY(sub, x - y)
BINARY(mul, x * y)
BINARY(div, x / y)
BINARY(mul_by_inverse, x * (1 / y))  // where y is the same for many x
BINARY(trunc_div, ::trunc(x / y))
BINARY(fmod, ::fmod(x, y))
BINARY(max, larger(x, y))
BINARY(min, smaller(x, y))
BINARY(ge, x >= y)
BINARY(gt, x > y)
BINARY(le, x <= y)
BINARY(lt, x < y)
BINARY(eq, x == y)
BINARY(ne, x != y)
BINARY(power, ::pow(x, y))
BINARY(prelu, x > 0 ? x : x * y)

#undef ELTWISE
#undef BINARY

template <typename T> DEVICE T sum(T x, T y, T alpha, T beta) { return x + alpha * (y - beta); }
template <typename T> DEVICE T select(T x, T y, T condition) { return condition != 0 ? x : y; }

// Whether a quotient that was rounded towards 0, and left `rest`, lies above the true one.
template <typename T> DEVICE bool was_rounded_up(T rest, T y) { return rest != 0 && (rest < 0) != (y < 0); }

template <typename T> DEVICE T remainder(T x, T y) {
  const T rest = ::fmod(x, y);
  return was_rounded_up(rest, y) ? rest + y : ::copysign(rest, y);
}

// floor(x / y) would be 1 too high where the division rounds up to a whole number.
template <typename T> DEVICE T floor_div(T x, T y) {
  if (y == 0) return x / y;
  const T rest = ::fmod(x, y);
  const T nearly_whole = (x - rest) / y - was_rounded_up(rest, y);
  if (nearly_whole == 0) return ::copysign(T(0), x / y);
  return ::floor(nearly_whole) + (nearly_whole - ::floor(nearly_whole) > T(0.5));
}

// s64 wraps round, which C++ defines only for unsigned types.
DEVICE s64 add(s64 x, s64 y) { return u64(x) + u64(y); }
DEVICE s64 sub(s64 x, s64 y) { return u64(x) - u64(y); }
DEVICE s64 mul(s64 x, s64 y) { return u64(x) * u64(y); }
DEVICE s64 abs(s64 x, s64, s64) { return x < 0 ? sub(s64(0), x) : x; }
DEVICE s64 linear(s64 x, s64 alpha, s64 beta) { return add(mul(alpha, x), beta); }
DEVICE s64 square(s64 x, s64, s64) { return mul(x, x); }
DEVICE s64 sum(s64 x, s64 y, s64 alpha, s64 beta) { return add(x, mul(alpha, sub(y, beta))); }
DEVICE s64 ceil(s64 x, s64, s64) { return x; }
DEVICE s64 floor(s64 x, s64, s64) { return x; }
DEVICE s64 round(s64 x, s64, s64) { return x; }
DEVICE s64 trunc(s64 x, s64, s64) { return x; }

// Division by 0 gives 0. C++ leaves that undefined, and also the lowest value over -1.
DEVICE s64 trunc_div(s64 x, s64 y) { return y == 0 || y == -1 ? mul(x, y) : x / y; }
DEVICE s64 fmod(s64 x, s64 y) { return y == 0 || y == -1 ? 0 : x % y; }
DEVICE s64 floor_div(s64 x, s64 y) { return trunc_div(x, y) - was_rounded_up(fmod(x, y), y); }
DEVICE s64 remainder(s64 x, s64 y) { return fmod(x, y) + (was_rounded_up(fmod(x, y), y) ? y : 0); }

// A negative power is rounded towards 0.
DEVICE s64 power(s64 x, s64 y) {
  if (y < 0 && x != 1 && x != -1) return 0;
  s64 result = 1;
  for (u64 bits = y; bits; bits >>= 1) {
    if (bits & 1) result = mul(result, x);
    x = mul(x, x);
  }
  return result;
}

DEVICE s64 pow(s64 x, s64 alpha, s64 beta) { return mul(alpha, power(x, beta)); }

// pow whose beta is `N`.
template <int N, typename T> DEVICE T small_pow(T x, T alpha, T) {
  T product = x;
#pragma unroll
  for (int i = 1; i < N; ++i) product = mul(product, x);
  return mul(alpha, product);
}

template <typename T> DEVICE T wrap(T x, T bits, T is_signed) {
  const int dropped = 64 - int(bits);
  const u64 top = u64(narrow<s64>(x)) << dropped;
  return T(is_signed != 0 ? s64(top) >> dropped : s64(top >> dropped));
}

// Forms in f32 for a result of 16 bits or fewer. Their relative error is below 2^-13, but for gelu_erf's far tail.
namespace approximate {

// Below this magnitude a short series replaces a difference that cancels. Both are then good to 2^-14.
constexpr f32 small = 0x1p-7f;

// The logarithm of `x`, given `x - 1` too.
DEVICE f32 log_of(f32 x, f32 excess) {
  const f32 series = excess * fma(excess, -0.5f, 1.0f);
  const f32 logarithm = ptx::binary_log(x) * (1 / log2_e);
  return fabs(excess) < small ? series : logarithm;
}

DEVICE f32 div(f32 x, f32 y) { return ptx::quotient(x, y); }
DEVICE f32 log(f32 x, f32, f32) { return log_of(x, x - 1); }
DEVICE f32 log1p(f32 x, f32, f32) { return log_of(1 + x, x); }
DEVICE f32 reciprocal(f32 x, f32, f32) { return ptx::quotient(1, x); }
DEVICE f32 rsqrt(f32 x, f32, f32) { return ptx::reciprocal_root(x); }
DEVICE f32 sqrt(f32 x, f32, f32) { return ptx::root(x); }

// Squaring the root reaches the subnormals, which the special-function unit flushes.
DEVICE f32 exp(f32 x, f32, f32) { return square(exp_of_product(x, 0.5f), 0.0f, 0.0f); }

DEVICE f32 expm1(f32 x, f32, f32) { return fabs(x) < small ? x * fma(x, 0.5f, 1.0f) : exp_of_product(x, 1.0f) - 1; }
DEVICE f32 tanh(f32 x, f32, f32) { return fabs(x) < small ? x : fma(sigmoid(x, 2.0f), 2.0f, -1.0f); }

// Both sides of a choice are computed first, or the compiler would branch.
DEVICE f32 elu(f32 x, f32 alpha, f32) {
  const f32 series = x * fma(x, 0.5f * alpha, alpha);
  const f32 difference = fma(exp_of_product(x, 1.0f), alpha, -alpha);
  const f32 near_or_above_zero = x > 0 ? x : series;
  return x < -small ? difference : near_or_above_zero;
}

// The polynomials are minimax fits: here of log2(erfc(x)) / x.
DEVICE f32 erf(f32 x, f32, f32) {
  const f32 slope = polynomial(fabs(x), -1.62790821f, -0.918376487f, -0.148936954f, 0.0297972668f, -0.0029961001f);
  return fabs(x) < small ? x * 1.12837917f : copysign(1 - ptx::power_of_two(fabs(x) * slope), x);
}

// A fit of log2(normal_tail(x)). Where the result is below 2^-14, as f16's subnormals are, its error is below 2^-26.
DEVICE f32 gelu_erf(f32 x, f32, f32) {
  const f32 tail = ptx::power_of_two(
      polynomial(fabs(x), -1.00012219f, -1.14916933f, -0.464129239f, -0.0482328609f, 5.8262716e-3f, -3.2042561e-4f));
  return x * (x > 0 ? 1 - tail : tail);
}

// A fit of log1p(e) / e between 0 and 1.
DEVICE f32 soft_relu(f32 x, f32 alpha, f32) {
  const f32 e = exp_of_product(fabs(x), -fabs(alpha));
  const f32 ratio = polynomial(e, 0.99994307f, -0.49697497f, 0.30629028f, -0.15741242f, 0.04134046f);
  return fma(e * inverse(alpha), ratio, x * alpha > 0 ? x : 0.0f);
}

// Expects a beta that is not 0, and small enough not to magnify the error of the logarithm.
DEVICE f32 pow(f32 x, f32 alpha, f32 beta) {
  const bool is_whole = s32(beta) == beta;
  const u32 kept_sign = (u32(s32(beta)) & is_whole) << 31;
  const f32 base = is_whole | (x == -infinity()) ? fabs(x) : x;  // any other negative x gives NaN
  const f32 root = ptx::power_of_two(ptx::binary_log(base) * (beta * 0.5f));
  return alpha * __uint_as_float(__float_as_uint(root * root) | (__float_as_uint(x) & kept_sign));
}

}  // namespace approximate
}  // namespace op
