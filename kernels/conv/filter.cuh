// Finding a weight by its group, channels and tap, whether or not the tensor has a groups axis.
#pragma once

#include "common/window.cuh"

// The window, with what a kernel that repairs its sums must know of the pass when it is compiled.
template <bool Backward, bool Dilated, Border Outside> struct PassWindow : Window {
  static constexpr bool backward = Backward;
  static constexpr bool dilated = Dilated;
  static constexpr Border border = Outside;
};

template <typename T> DEVICE bool is_nan(T x) { return x != x; }
template <typename T, typename Sum> DEVICE void set(T& stored, Sum sum) { stored = narrow<T>(sum); }

struct Filter {
  Divisor<s64> group_oc;
  Divisor<s64> group_ic;
  s64 group_steps[3];  // how far the (G, O, I) index moves from one group to the next
  s64 flip;

  // `oc` and `ic` count within the group.
  DEVICE Index<6> index(const Window& window, s64 group, s64 oc, s64 ic, s64 kd, s64 kh, s64 kw) const {
    return {group * group_steps[0], group * group_steps[1] + oc, group * group_steps[2] + ic,
            stored_tap(window.d, kd), stored_tap(window.h, kh), stored_tap(window.w, kw)};
  }

  // Maps a tap of the window to that of the stored weights, or back.
  DEVICE s64 stored_tap(const WindowAxis& axis, s64 k) const { return flip ? axis.kernel - 1 - k : k; }
};
