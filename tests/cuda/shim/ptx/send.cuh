// The host runs one block at a time, so it has no clusters: a kernel that calls this does not load.
#pragma once

namespace ptx {

void cluster_arrive_relaxed();

}  // namespace ptx
