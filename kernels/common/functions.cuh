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

// The special-function unit is good to a few ulp, and several times faster than exp and a true division.
DEVICE f32 sigmoid(f32 x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }
DEVICE f64 sigmoid(f64 x) { return 1 / (1 + ::exp(-x)); }

// log(1 + exp(x)), in a form that does not overflow.
template <typename T> DEVICE T softplus(T x) { return larger(x, T(0)) + ::log1p(::exp(-::fabs(x))); }

#define ELTWISE(name, expression) \
  template <typename T> DEVICE T name(T x, [[maybe_unused]] T alpha, [[maybe_unused]] T beta) { return expression; }

ELTWISE(abs, ::fabs(x))
ELTWISE(clip, smaller(larger(x, alpha), beta))
ELTWISE(clip_v2, clip(x, alpha, beta))
ELTWISE(constant, (void(x), alpha))
ELTWISE(elu, x > 0 ? x : alpha * ::expm1(x))
ELTWISE(erf, ::erf(x))
ELTWISE(exp, ::exp(x))
ELTWISE(gelu_erf, x * T(0.5) * (1 + ::erf(x * T(0.70710678118654752440))))
ELTWISE(gelu_tanh, x * sigmoid(T(1.59576912160573071176) * (x + T(0.044715) * x * x * x)))
ELTWISE(hardsigmoid, clip(alpha * x + beta, T(0), T(1)))
ELTWISE(hardswish, x * hardsigmoid(x, alpha, beta))
ELTWISE(leaky_relu, x > 0 ? x : alpha * x)  // relu whose alpha is not 0
ELTWISE(linear, alpha * x + beta)
ELTWISE(log, ::log(x))
ELTWISE(logistic, sigmoid(x))
ELTWISE(mish, x * ::tanh(softplus(x)))
ELTWISE(pow, alpha * ::pow(x, beta))
ELTWISE(relu, larger(x, T(0)))
ELTWISE(round, ::rint(x))
ELTWISE(soft_relu, softplus(alpha * x) / alpha)
ELTWISE(sqrt, ::sqrt(x))
ELTWISE(square, x * x)
ELTWISE(swish, x * sigmoid(alpha * x))
ELTWISE(tanh, ::tanh(x))

#define BINARY(name, expression) \
  template <typename T> DEVICE T name(T x, T y) { return expression; }

BINARY(add, x + y)
BINARY(sub, x - y)
BINARY(mul, x * y)
BINARY(div, x / y)
BINARY(mul_by_inverse, x * (1 / y))  // where y is the same for many x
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

template <typename T> DEVICE T sum(T x, T y, T alpha, T beta) { return x + alpha * (y - beta); }
template <typename T> DEVICE T select(T x, T y, T condition) { return condition != 0 ? x : y; }

// s64 wraps round, which C++ defines only for unsigned types.
DEVICE s64 add(s64 x, s64 y) { return u64(x) + u64(y); }
DEVICE s64 sub(s64 x, s64 y) { return u64(x) - u64(y); }
DEVICE s64 mul(s64 x, s64 y) { return u64(x) * u64(y); }
DEVICE s64 abs(s64 x, s64, s64) { return x < 0 ? sub(s64(0), x) : x; }
DEVICE s64 linear(s64 x, s64 alpha, s64 beta) { return add(mul(alpha, x), beta); }
DEVICE s64 square(s64 x, s64, s64) { return mul(x, x); }
DEVICE s64 sum(s64 x, s64 y, s64 alpha, s64 beta) { return add(x, mul(alpha, sub(y, beta))); }

#undef ELTWISE
#undef BINARY

}  // namespace op
