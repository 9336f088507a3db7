// Host version of the hint to the compiler.
#pragma once

namespace ptx {

template <typename T> T* settled(T* address) { return address; }

}  // namespace ptx
